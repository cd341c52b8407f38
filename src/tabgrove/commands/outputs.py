"""What a command arranges for its outputs before any long work."""

import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from tabgrove.errors import InputError


@contextmanager
def notes_for(report: Path | None) -> Iterator[list[str]]:
    """Collect the warnings of this block for a report. They are still shown as they come."""
    if report is not None:
        import_module("tabgrove.report.page")  # a missing package is told of before the fit
    notes, show = list[str](), warnings.showwarning

    def note_and_show(message: Warning | str, *details: Any, **more: Any) -> None:
        notes.append(str(message))
        show(message, *details, **more)

    warnings.showwarning = note_and_show
    try:
        yield notes
    finally:
        warnings.showwarning = show


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse outputs, given by their flags, that cannot be written or are in use by the command.

    `replacing` decides about any other file that is already there.
    """
    taken = [path for path in inputs if path is not None]
    for flag, path in outputs.items():
        if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
            continue  # a device or a pipe
        if path.is_dir():
            raise InputError(f"{flag} {path} is a folder. Give a file name.")
        folder = path.resolve().parent
        if not folder.is_dir():
            raise InputError(f"{flag} {path}: the folder {folder} does not exist. Create it first.")
        try:
            with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
                probe.write(b"0")
        except OSError as error:
            raise InputError(
                f"{flag} {path}: {folder} cannot be written ({error.strerror}). Choose another "
                "folder."
            ) from error
        if any(_clashes(path, other) for other in taken):
            raise InputError(
                f"{flag} {path} would overwrite an input or another output. Choose another name."
            )
        taken.append(path)


def _clashes(path: Path, other: Path) -> bool:
    """Tell whether they are one file, or the output would become part of an input folder."""
    if str(other) == "-":  # the shell may have opened the same file as standard input
        with suppress(OSError):
            return os.path.samestat(path.stat(), os.fstat(0))
        return False
    is_same = path.exists() and other.exists() and path.samefile(other)
    return is_same or path.resolve().is_relative_to(other.resolve())
