"""What a fit has done so far, on disk, so that a killed one can go on."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from tabgrove.arrays import Array
from tabgrove.errors import InputError, ModelFileError
from tabgrove.storage.modelfile import is_storable, read_model_file, write_model_file
from tabgrove.storage.state import State
from tabgrove.version import __version__

Value = TypeVar("Value")

_WITHOUT_EFFECT = ("checkpoint", "cluster", "n_jobs", "time_limit", "verbose")


@dataclass(frozen=True)
class Checkpoint:
    """One named state in a fit's folder. Without a folder it keeps nothing."""

    folder: Path | None = None
    name: str = "fit"

    @classmethod
    def open(
        cls, root: str | os.PathLike[str], settings: Mapping[str, Any], rows: Iterable[Array]
    ) -> Self:
        """Make a folder named after the rows and settings, so that fits can share a root."""
        folder = Path(root) / f"fit-{_fingerprint(settings, rows)}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write_model_file(folder / "probe", {})
        except OSError as error:
            raise InputError(
                f"checkpoint={os.fspath(root)!r} cannot be written ({error.strerror}). Choose "
                "another folder."
            ) from error
        return cls(folder)

    def __bool__(self) -> bool:
        return self.folder is not None

    def branch(self, name: object) -> Self:
        return replace(self, name=f"{self.name}.{name}")

    def load(self) -> State | None:
        try:
            return None if self.folder is None else read_model_file(self.folder / self.name)
        except (FileNotFoundError, ModelFileError):  # the work is simply done again
            return None

    def save(self, state: Callable[[], State]) -> None:
        """Store the state, unless it holds the user's own estimators."""
        if self.folder is not None and is_storable(found := state()):
            write_model_file(self.folder / self.name, found, hurry=True)

    def kept(self, value: Value) -> Value:
        """Return the value that the first attempt had here, and store it if this is the first."""
        if (state := self.load()) is not None:
            return state["value"]
        self.save(lambda: {"value": value})
        return value

    def remove(self) -> None:
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)


def _fingerprint(settings: Mapping[str, Any], rows: Iterable[Array]) -> str:
    described = {
        name: value if is_storable(value) or hasattr(value, "split") else _name_of(value)
        for name, value in settings.items()
        if name not in _WITHOUT_EFFECT
    }
    digest = hashlib.sha256(f"{__version__} {described}".encode())
    for array in rows:
        digest.update(np.ravel(array).data)
    return digest.hexdigest()[:16]


def _name_of(value: object) -> str:
    """Describe a user's object by what stays the same from one process to the next."""
    if isinstance(value, partial):
        return f"{_name_of(value.func)} {value.keywords if is_storable(value.keywords) else ''}"
    return getattr(value, "__qualname__", type(value).__name__)
