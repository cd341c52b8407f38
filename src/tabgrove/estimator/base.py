"""What every estimator has, whether or not it predicts a target."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from tabgrove import settings
from tabgrove.errors import InputError
from tabgrove.runtime.threads import count_threads, thread_budget
from tabgrove.settings import FLAG, MAPPING, NONE, POSITIVE, Rule, whole
from tabgrove.table.schema import Schema


@dataclass(kw_only=True, eq=False, repr=False)
class CommonSettings(BaseEstimator):
    """Settings that all estimators share.

    Parameters
    ----------
    time_limit : float or None, default=None
        Seconds for the fit, apart from imports and one-off compilation.
    column_kinds : dict or None, default=None
        Overrides by column name or position: "number", "category", "text", "date", "ignore", or a
        date format such as "dmy" or "%d/%m/%Y".
    n_jobs : int or None, default=None
        Threads. None and -1 mean all usable cores. It does not change the model.
    random_state : int, RandomState or None, default=None
    verbose : int, default=1
        0 silences the progress bar.
    """

    time_limit: float | None = None
    column_kinds: Mapping[Any, str] | None = None
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 1

    _presets: ClassVar[dict[str, dict[str, Any]]] = {}
    _rules: ClassVar[dict[str, Rule]] = {
        "time_limit": POSITIVE | NONE,
        "column_kinds": MAPPING | NONE,
        "n_jobs": settings.JOBS,
        "random_state": settings.SEED,
        "verbose": whole(0) | FLAG,
    }

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        settings.document_inherited(cls)

    @classmethod
    def from_preset(cls, name: str, **overrides: Any) -> Self:
        """An estimator with a named group of settings, such as "paper"."""
        if name not in cls._presets:
            raise InputError(f"{cls.__name__} has no preset {name!r}; it has {list(cls._presets)}.")
        return cls(**cls._presets[name] | overrides)

    def _describe(
        self, schema: Schema, history: dict[str, list[Any]], resolved: Mapping[str, Any]
    ) -> None:
        """Replace the attributes of any earlier fit."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.n_features_in_ = len(schema.columns)
        if schema.named:
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        self.column_kinds_ = {column.name: column.kind for column in schema.columns}
        self.history_ = pd.DataFrame(history)
        for name, value in resolved.items():
            setattr(self, f"{name}_", value)

    def _cores(self) -> int:
        return count_threads(self.n_jobs)

    def _threads(self) -> Any:
        return thread_budget(self._cores())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
