import glob
import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import pytest

from tabgrove.datasets import make_shop

PASSWORD = "s3cr@t/w0rd"
_databases = count()


@pytest.fixture(scope="session")
def shop():
    return make_shop(300, random_state=0)


@pytest.fixture(scope="session")
def server():
    """A real PostgreSQL that listens only on a socket in its own temporary folder."""
    found = shutil.which("initdb") or max(
        glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None
    )
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    programs, user = Path(found).parent, "nobody" if os.getuid() == 0 else None  # it refuses root
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        (folder / "password").write_text(PASSWORD)

        def run(program, *words):
            command = [programs / program, "-D", folder / "data", *words]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "ann", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "-N")
        options = f"-k {folder} -c listen_addresses='' -c fsync=off -c timezone=Asia/Tokyo"
        run("pg_ctl", "-o", options, "-l", "log", "start")
        try:
            yield lambda database: f"postgresql://ann:{PASSWORD}@/{database}?host={folder}"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture
def postgres(server):
    """The URL of a new, empty database."""
    from adbc_driver_postgresql import dbapi

    from tabgrove.databases.addresses import escaped

    with dbapi.connect(escaped(server("postgres")), autocommit=True) as own, own.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {(name := f'shop{next(_databases)}')}")
    return server(name)
