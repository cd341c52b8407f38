"""What a fit has done so far, on disk, so that a killed one can go on."""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from filelock import FileLock, Timeout

from tabgrove.arrays import Array
from tabgrove.errors import InputError, ModelFileError, warn
from tabgrove.storage.modelfile import is_storable, read_model_file, write_model_file
from tabgrove.storage.state import State
from tabgrove.version import __version__

Value = TypeVar("Value")

_OWNER_ONLY = 0o700  # it holds a prediction for each held-out row
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_WITHOUT_EFFECT = ("checkpoint", "cluster", "n_jobs", "time_limit", "verbose")


@dataclass(frozen=True)
class Checkpoint:
    """One named state in a fit's folder. Without a folder it keeps nothing."""

    folder: Path | None = None
    name: str = "fit"

    @classmethod
    @contextmanager
    def opened(
        cls, root: str | os.PathLike[str], settings: Mapping[str, Any], rows: Iterable[Array]
    ) -> Iterator[Self]:
        """Hold a folder named after the rows and settings, so that fits can share a root."""
        name = f"fit-{_fingerprint(settings, rows)}"
        with ExitStack() as held:
            try:
                folder = _claimed(Path(root) / name, held)
                write_model_file(folder / "probe", {})
            except OSError as error:
                if error.errno not in _NO_ROOM:
                    raise InputError(
                        f"checkpoint={os.fspath(root)!r} cannot be written ({error.strerror}). "
                        "Choose another folder."
                    ) from error
                folder = Path(root) / name  # `save` will warn, and there may be room later
            yield cls(folder)

    def __bool__(self) -> bool:
        return self.folder is not None

    def branch(self, name: object) -> Self:
        return replace(self, name=f"{self.name}.{name}")

    def load(self) -> State | None:
        try:
            return None if self.folder is None else read_model_file(self.folder / self.name)
        except (OSError, ModelFileError):  # the work is simply done again
            return None

    def save(self, state: Callable[[], State]) -> None:
        """Store the state, unless it holds the user's own estimators."""
        if self.folder is None or not is_storable(found := state()):
            return
        try:
            self.folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
            write_model_file(self.folder / self.name, found, hurry=True)
        except OSError as error:
            warn(
                f"The checkpoint in {self.folder.parent} cannot be written ({error.strerror}). The "
                "fit goes on, but would lose its latest work if it were killed."
            )

    def kept(self, value: Value) -> Value:
        """Return the value that the first attempt had here, and store it if this is the first."""
        if (state := self.load()) is not None:
            return state["value"]
        self.save(lambda: {"value": value})
        return value

    def remove(self) -> None:
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)


def _claimed(wanted: Path, held: ExitStack) -> Path:
    """Lock the folder, or the next of that name if a fit that is still running has it."""
    for number in count():
        folder = wanted.with_name(f"{wanted.name}-{number}") if number else wanted
        folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        try:
            held.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout:
            continue
        except NotImplementedError:  # this file system has no locks
            pass
        break
    return folder


def _fingerprint(settings: Mapping[str, Any], rows: Iterable[Array]) -> str:
    kept = {name: _described(x) for name, x in settings.items() if name not in _WITHOUT_EFFECT}
    digest = hashlib.sha256(f"{__version__} {kept}".encode())
    for array in rows:
        digest.update(np.ravel(array).data)
    return digest.hexdigest()[:16]


def _described(value: object) -> object:
    return value if is_storable(value) or hasattr(value, "split") else _name_of(value)


def _name_of(value: object) -> str:
    """Describe a user's object by what stays the same from one process to the next."""
    if isinstance(value, partial):
        return f"{_name_of(value.func)} {value.keywords if is_storable(value.keywords) else ''}"
    return getattr(value, "__qualname__", type(value).__name__)
