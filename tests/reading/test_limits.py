"""Past a limit, the refusal comes within a cap on memory and processor time."""

import gzip
import io
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import QUICK, child_environment

from tabgrove import InputError, NODEClassifier, limits, read_table
from tabgrove.runtime import memory

UNDER_CAPS = """
import resource, sys, time, psutil, python_calamine, sklearn.datasets
from tabgrove import InputError, load, read_table
room = psutil.Process().memory_info().data + 2**30
resource.setrlimit(resource.RLIMIT_DATA, (room, room))
seconds = int(time.process_time()) + 30
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for path in sys.argv[1:]:
    try:
        (load if path.endswith("tabgrove") else read_table)(path)
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_input_past_the_limits_is_refused_under_caps(tmp_path):
    book, sheet, model = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(sheet)
    del book.active["XFD1048576"]
    book.active["CV999999"] = 1
    book.save(nearer := io.BytesIO())
    with zipfile.ZipFile(model, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.json", b" " * 2**28)
    files = {
        "bomb.gz": (gzip.compress(b"1,2\n" * 2**22) * 1000, "unpacks to over"),
        "wide.csv": (b"a," * limits.MOST_COLUMNS + b"a\n", "columns"),
        "cell.csv": (b"a,b\n1,2\n3," + b"x" * (limits.MOST_CELL_BYTES + 1), "over 16 MB"),
        "far.xlsx": (sheet.getvalue(), "XFD1048576"),
        "nearer.xlsx": (nearer.getvalue(), "CV999999"),
        "wide.svm": (b"1 2000000000:1\n", "features"),
        "keys.jsonl": (b"".join(b'{"k%d": 1}\n' % i for i in range(50_000)), "different keys"),
        "bomb.tabgrove": (model.getvalue(), "would unpack"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    done = subprocess.run(
        [sys.executable, "-c", UNDER_CAPS, *files],
        cwd=tmp_path, env=child_environment(), capture_output=True, text=True, timeout=200,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    for line, (name, (_, message)) in zip(done.stdout.splitlines(), files.items(), strict=True):
        assert line.startswith(name)
        assert message in line


def test_a_process_that_has_read_very_long_cells_still_ends(tmp_path):
    """Arrow's reader on threads can deadlock at such a cell, up to its version 22."""
    (tmp_path / "long.csv").write_text("n,text\n" + "1,a\n" * 5000 + "2," + "x" * 2**22 + "\n3,b\n")
    script = "import tabgrove; print({len(tabgrove.read_table('long.csv')) for _ in range(20)})"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path, env=child_environment(), capture_output=True, text=True, timeout=100,
    )  # fmt: skip
    assert (done.returncode, done.stdout.strip()) == (0, "{5002}"), done.stderr


def test_what_users_really_bring_is_below_them(tmp_path):
    names = ",".join(f"gene{i}" for i in range(5000))
    (tmp_path / "wide.csv").write_text(f"{names}\n" + ("1.5," * 4999 + "2\n") * 2)
    assert read_table(tmp_path / "wide.csv").shape == (2, 5000)
    (tmp_path / "long.csv").write_text("n,text\n1,short\n2," + "word " * 200_000 + "\n3,x\n")
    assert read_table(tmp_path / "long.csv")["text"].str.len().tolist() == [5, 999_999, 1]


def test_too_many_classes_are_refused():
    y = np.arange(limits.MOST_CLASSES + 1)
    with pytest.raises(InputError, match="2,001 classes"):
        NODEClassifier(**QUICK).fit(y[:, None], y)


def test_classes_that_would_fill_the_memory_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**28)
    y = np.arange(20_000) % limits.MOST_CLASSES
    with pytest.raises(InputError, match=r"2,000 classes in 20,000 rows, needs about 0\.7 GB"):
        NODEClassifier(**QUICK).fit(y[:, None], y)


AT_THE_LIMITS = """
import resource, time, numpy as np, psutil
from tabgrove import LinearClassifier, limits, read_table
rng, quick = np.random.default_rng(0), {"n_bags": 1, "n_jobs": 1, "time_limit": 1, "verbose": 0}
LinearClassifier(**quick).fit(rng.random((30, 2)), np.arange(30) % 3).explain(rng.random((1, 2)))
room = psutil.Process().memory_info().data + 3 * 2**29
resource.setrlimit(resource.RLIMIT_DATA, (room, room))
seconds = int(time.process_time()) + 90
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

y = np.arange(2 * limits.MOST_CLASSES) // 2
print(len(LinearClassifier(**quick).fit(rng.random((len(y), 3)), y).classes_))
X = read_table("wide.csv")
print(LinearClassifier(**quick).fit(X, X["c0"] > 0).explain(X[:1]).values.shape[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_many_classes_and_columns_fit_under_caps(tmp_path):
    cells = np.random.default_rng(0).normal(size=(20, 20_000)).round(2)
    pd.DataFrame(cells).add_prefix("c").to_csv(tmp_path / "wide.csv", index=False)
    done = subprocess.run(
        [sys.executable, "-c", AT_THE_LIMITS],
        cwd=tmp_path, env=child_environment(), capture_output=True, text=True, timeout=400,
    )  # fmt: skip
    assert done.stdout.split() == ["2000", "20000"], done.stderr
