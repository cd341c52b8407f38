"""Checks on output paths, made before any long work."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from tabgrove.errors import InputError


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """`outputs` are by their flags."""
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
    """A file in an input folder would become part of that table."""
    is_same = path.exists() and other.exists() and path.samefile(other)
    return is_same or path.resolve().is_relative_to(other.resolve())
