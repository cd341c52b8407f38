"""The errors and warnings that tabgrove raises on purpose."""

__all__ = ["InputError", "InputWarning", "ModelFileError", "TrainingError"]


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
