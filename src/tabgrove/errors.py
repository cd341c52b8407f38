"""The errors and warnings that tabgrove raises on purpose."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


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


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)
