"""The errors and warnings that tabgrove raises on purpose."""

import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class InputError(ValueError):
    """A table, file or setting cannot be used. The message names it and the remedy."""


class CellTypeError(InputError, TypeError):
    """A cell holds a container. scikit-learn's contract asks for a TypeError here."""


class ModelFileError(InputError):
    """A model file is damaged, foreign or newer than this release."""


class TrainingError(RuntimeError):
    """Training diverged on valid input."""


class InputWarning(UserWarning):
    """The input was usable, but perhaps not what was meant."""


class LeakWarning(InputWarning):
    """One column all but gives the target away."""


class DependenceWarning(InputWarning):
    """Rows belong together by a key or over time, and the fit has allowed for that."""


class NoSkillWarning(InputWarning):
    """On held-out rows, the model is no better than a constant or a naive forecast."""


class CompactWarning(InputWarning):
    """On held-out rows, a compact model has notably more loss than its blend."""


class DriftWarning(InputWarning):
    """A column has far more missing, unseen or out-of-range cells than it had in training."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


_gathered: ContextVar[list[InputWarning] | None] = ContextVar("gathered", default=None)
# Around whatever changes Python's warning filters for a while. Threads that overlapped in that
# would leave one's filters behind.
FILTERS = threading.RLock()


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Around the import of an optional dependency."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {error.name}. Install it, or tabgrove with the extra "
            f"'{extra}': pip install '.[{extra}]' in its folder."
        ) from error


def warn(message: str, category: type[InputWarning] = InputWarning) -> None:
    """Warn at the user's own line, unless this work's warnings are being `gathered`."""
    if (kept := _gathered.get()) is not None:
        kept.append(category(message))
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("tabgrove."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def gathered() -> Iterator[list[InputWarning]]:
    """Keep back our warnings in this block. Unlike Python's filters, this spares other threads."""
    token = _gathered.set(kept := list[InputWarning]())
    try:
        yield kept
    finally:
        _gathered.reset(token)


@contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Silence a library's warnings in this block."""
    with FILTERS, warnings.catch_warnings(action="ignore", category=category):
        yield
