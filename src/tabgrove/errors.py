"""The errors and warnings that tabgrove raises on purpose."""

import importlib
import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class InputError(ValueError):
    """A table, file or setting cannot be used. The message names it and the remedy.

    Examples
    --------
    >>> from tabgrove import LinearRegressor
    >>> LinearRegressor(n_bags=0).fit([[1], [2]], [1, 2])
    Traceback (most recent call last):
    tabgrove.errors.InputError: n_bags must be ...; got 0.
    """


class CellTypeError(InputError, TypeError):
    """A cell holds a container. scikit-learn's contract asks for a TypeError here."""


class ModelFileError(InputError):
    """A model file is damaged, foreign or newer than this release.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tabgrove import load
    >>> _ = Path("notes.txt").write_text("no model")
    >>> load("notes.txt")
    Traceback (most recent call last):
    tabgrove.errors.ModelFileError: notes.txt is ...
    """


class TrainingError(RuntimeError):
    """Training diverged on valid input.

    Examples
    --------
    >>> from tabgrove import MLPRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> MLPRegressor(learning_rate=1e30).fit(X, y)
    Traceback (most recent call last):
    tabgrove.errors.TrainingError: Training diverged in epoch ...
    """


class InputWarning(UserWarning):
    """The input was usable, but perhaps not what was meant.

    Examples
    --------
    >>> import warnings
    >>> from tabgrove import InputWarning, LinearRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> with warnings.catch_warnings(action="error", category=InputWarning):
    ...     LinearRegressor().fit(X.assign(copy=y), y)  # every doubt now stops the fit
    Traceback (most recent call last):
    tabgrove.errors.LeakWarning: ...
    """


class LeakWarning(InputWarning):
    """One column all but gives the target away.

    Examples
    --------
    >>> import numpy as np
    >>> import warnings
    >>> from tabgrove import LeakWarning, LinearRegressor
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = LinearRegressor().fit(X, X[:, 0])
    >>> caught[0].category is LeakWarning
    True
    """


class DependenceWarning(InputWarning):
    """Rows belong together by a key or over time, and the fit has allowed for that.

    Examples
    --------
    >>> import warnings
    >>> from tabgrove import DependenceWarning, LinearRegressor
    >>> from tabgrove.datasets import make_sales
    >>> X = make_sales(random_state=0)
    >>> y = X.pop("sales")
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = LinearRegressor(nested=False).fit(X, y)
    >>> caught[0].category is DependenceWarning
    True
    """


class NoSkillWarning(InputWarning):
    """On held-out rows, the model is no better than a constant or a naive forecast.

    Examples
    --------
    >>> import numpy as np
    >>> import warnings
    >>> from tabgrove import NoSkillWarning, LinearRegressor
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = LinearRegressor().fit(X[:, 1:], X[:, 0])
    >>> caught[0].category is NoSkillWarning
    True
    """


class CompactWarning(InputWarning):
    """On held-out rows, a compact model has notably more loss than its blend.

    Examples
    --------
    >>> import warnings
    >>> from tabgrove import AutoRegressor, CompactWarning
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = AutoRegressor(members=["linear"], compact=True, n_bags=1, random_state=0)
    >>> with warnings.catch_warnings(action="ignore", category=CompactWarning):
    ...     _ = model.fit(X, y)  # the small model is wanted whatever it loses
    >>> model.leaderboard_.loc["compact", "weight"].item()
    1.0
    """


class DriftWarning(InputWarning):
    """A column has far more odd cells than in training, or in a large batch other values.

    Examples
    --------
    >>> import numpy as np
    >>> import warnings
    >>> from tabgrove import DriftWarning, LinearRegressor
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> model = LinearRegressor().fit(X, X.sum(axis=1))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = model.predict(X + 100)
    >>> caught[0].category is DriftWarning
    True
    """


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


def require_torch(purpose: str) -> None:
    with needing("torch", purpose):
        importlib.import_module("torch")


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
