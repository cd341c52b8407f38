"""Writing a file so that readers see the old one or the whole new one, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    if Path(path).exists() and not Path(path).is_file():  # /dev/stdout or a pipe: never replace it
        with open(path, "wb") as file:
            yield file
        return
    final = Path(path).resolve()  # write through a link, not over it
    temporary = final.with_name(f".tabgrove-{secrets.token_hex(6)}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if final.exists():
            shutil.copymode(final, temporary)
        os.replace(temporary, final)
    except OSError as error:  # name the output, unless the error is about another file
        if error.errno is None or error.filename not in (None, os.fspath(temporary), temporary):
            raise
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if temporary.exists():
            temporary.unlink()
