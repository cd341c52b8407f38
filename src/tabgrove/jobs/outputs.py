"""Checks on an output path, made before any long work."""

import os
from collections.abc import Iterable
from pathlib import Path

from tabgrove.errors import InputError


def check_output(path: Path, inputs: Iterable[Path | None]) -> None:
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Give a file name.")
    if path.exists() and not path.is_file():  # a device or a pipe
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise InputError(f"--out {path}: the folder {folder} does not exist. Create it first.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"--out {path}: the folder {folder} is not writable. Choose another.")
    for source in inputs:
        if source is not None and source.exists() and path.exists() and path.samefile(source):
            raise InputError(f"--out {path} would overwrite an input. Choose another name.")
