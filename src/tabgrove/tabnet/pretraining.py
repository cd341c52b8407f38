"""Self-supervised pretraining as an estimator."""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from tabgrove import settings
from tabgrove.arrays import Array, Floats
from tabgrove.errors import InputError
from tabgrove.estimator.base import CommonSettings
from tabgrove.model.bags import in_chunks
from tabgrove.model.fitted import save_state
from tabgrove.neural.estimator import TrainingSettings
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import monitoring
from tabgrove.settings import FRACTION, NONE, Rule
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.tabnet.model import TabNetModel
from tabgrove.tabnet.settings import Architecture, mask_entries
from tabgrove.targets import splits
from tabgrove.targets.samples import Sample


@dataclass(frozen=True)
class Pretrained:
    schema: Schema
    member: TabNetModel
    resolved: dict[str, Any]
    history: dict[str, list[Any]]


@dataclass(kw_only=True, eq=False, repr=False)
class _Pretrainer(Architecture, TrainingSettings, TransformerMixin, CommonSettings):
    """Masked reconstruction.

    Parameters
    ----------
    pretraining_ratio : float, default=0.3
        The chance that a cell is hidden.
    validation : float or None, default=0.1
        The share of the rows to stop on.
    """

    pretraining_ratio: float = 0.3
    validation: float | None = 0.1

    _rules: ClassVar[dict[str, Rule]] = {
        "pretraining_ratio": FRACTION,
        "validation": FRACTION | NONE,
    }


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetPretrainer(_Pretrainer):
    """Learns TabNet's encoder from unlabelled rows. Give it as `pretrained=` once it is fitted.

    Unlike other estimators it stays fitted when it is cloned, so that it survives searches.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` is ignored."""
        from tabgrove.neural.devices import serial_torch
        from tabgrove.tabnet.recipe import RESOLVED, Recipe
        from tabgrove.tabnet.reconstruction import Pretraining

        settings.check_settings(self)
        if self.data_parallel:
            raise InputError("Pretraining runs in one process. Set data_parallel=False.")
        deadline, frame = Deadline.after(self.time_limit), as_frame(X)
        schema, n_rows = Schema.learn(frame, self.column_kinds), frame.n_rows
        rows = Sample(
            schema.encode(frame),
            np.arange(n_rows),
            np.zeros((n_rows, 0)),
            np.ones(n_rows, np.float32),
        )
        seed = check_random_state(self.random_state).randint(2**31)
        ((kept, held_out),) = splits.random_splits(
            n_rows,
            1,
            self.validation or 0,
            strata=None,
            groups=None,
            rng=np.random.default_rng(seed),
        )
        valid = rows.take(held_out) if len(held_out) else None
        recipe = Recipe.of(self, n_rows, frame.n_columns, validated=valid is not None)
        entries = mask_entries(self.column_groups, schema.names)
        with (
            self._threads(),
            serial_torch(),
            monitoring("Pretraining", 1, verbose=self.verbose) as log,
        ):
            member = Pretraining(recipe, entries, self.pretraining_ratio, seed).fit(
                rows.take(kept), valid, deadline, lambda *report: log.record(0, False, *report)
            )
        resolved = {name: getattr(recipe, name) for name in RESOLVED}
        self._adopt(Pretrained(schema, member, resolved, log.history()))
        return self

    def embed(self, X: Any) -> Floats:
        """[rows, n_d]: the sum of the steps' decisions."""
        learned = self._learned
        with self._threads():
            table = learned.schema.encode(as_frame(X), type(self).__name__)
            return in_chunks(learned.member.embed, table)

    def transform(self, X: Any) -> Floats:
        """The same as `embed`."""
        return self.embed(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array([f"tabnet{i}" for i in range(self._learned.resolved["n_d"])], object)

    def fill_missing(self, X: Any) -> pd.DataFrame:
        """A copy of X in which the decoder's guesses stand for the missing cells.

        A column that was constant or empty at fit, or has over 255 levels, keeps its gaps.
        """
        from tabgrove.neural.devices import serial_torch
        from tabgrove.table.restoring import with_gaps_filled
        from tabgrove.tabnet.recipe import Recipe
        from tabgrove.tabnet.reconstruction import Filler

        learned, frame = self._learned, as_frame(X)
        table = learned.schema.encode(frame, type(self).__name__)
        recipe = Recipe.of(self, len(table), frame.n_columns, validated=False)
        with serial_torch():
            filled = Filler(learned.member, recipe).filled(table)
        return with_gaps_filled(X, learned.schema, table, filled)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `tabgrove.load` reads."""
        learned = self._learned
        state = {
            "schema": learned.schema.to_state(),
            "member": learned.member.to_state(),
            "resolved": learned.resolved,
            "history": learned.history,
        }
        save_state(self, state, path)

    def _restore(self, state: dict[str, Any]) -> None:
        schema = Schema.from_state(state["schema"])
        member = TabNetModel.from_state(state["member"], schema.layout, None)
        self._adopt(Pretrained(schema, member, state["resolved"], state["history"]))

    def _adopt(self, learned: Pretrained) -> None:
        self._describe(learned.schema, learned.history, learned.resolved)
        self._fitted = learned

    @property
    def _learned(self) -> Pretrained:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This TabNetPretrainer is not fitted yet. Call fit first.")
        return self._fitted

    def __sklearn_clone__(self) -> Self:
        """What it has learned is never changed in place, so copies can share it."""
        return copy.copy(self) if self.__sklearn_is_fitted__() else super().__sklearn_clone__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
