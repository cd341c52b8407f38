"""Self-supervised pretraining as an estimator."""

import copy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_random_state

from tabgrove.arrays import Array, Floats
from tabgrove.errors import InputError
from tabgrove.estimator.base import SavableLearner, training_attributes
from tabgrove.fitting.dependence import schema_without_named_keys
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import RowArguments, read_inputs
from tabgrove.fitting.training import begin
from tabgrove.model.bags import in_chunks
from tabgrove.rules import FRACTION, NONE
from tabgrove.runtime.clock import winding_up_on_interrupt
from tabgrove.runtime.progress import monitoring
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import check_settings, picked, setting
from tabgrove.storage.state import State
from tabgrove.table.frames import as_frame
from tabgrove.table.restoring import with_gaps_filled
from tabgrove.tabnet.family import TabNetFamily
from tabgrove.tabnet.model import Pretrained
from tabgrove.tabnet.settings import TabNetSettings, mask_entries
from tabgrove.targets import splits
from tabgrove.targets.samples import Sample


class _PretrainingFamily(TabNetFamily):
    @staticmethod
    @cache
    def warm_up() -> None:
        TabNetPretrainer(max_epochs=1, random_state=0, verbose=0).fit(
            np.arange(32.0).reshape(16, 2)
        )


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetPretrainer(TabNetSettings, TransformerMixin, SavableLearner[Pretrained]):
    """Learns TabNet's encoder from unlabelled rows. Give it as `pretrained=` once it is fitted.

    Unlike other estimators it stays fitted when it is cloned, so that it survives searches.

    Parameters
    ----------
    pretraining_ratio : float, default=0.3
        The chance that a cell is hidden.
    validation : float or None, default=0.1
        The share of the rows to stop on.

    Examples
    --------
    >>> from tabgrove import TabNetPretrainer
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> pretrainer = TabNetPretrainer(max_epochs=3, random_state=0).fit(X)
    >>> X.iloc[0, 0] = None
    >>> int(pretrainer.fill_missing(X).isna().sum().sum())
    0
    """

    pretraining_ratio: float = setting(0.3, FRACTION)
    validation: float | None = setting(0.1, FRACTION | NONE)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn to reconstruct hidden cells of `X`. `y` is ignored."""
        from tabgrove.tabnet.reconstruction import Pretraining, PretrainingRecipe

        check_settings(self)
        if self.data_parallel:
            raise InputError("Pretraining runs in one process. Set data_parallel=False.")
        if self.loss_fn is not None or self.metrics:
            raise InputError("Pretraining has no target. Leave out loss_fn and metrics.")
        family = _PretrainingFamily(picked(TabNetSettings, self))
        options = FitOptions(column_kinds=self.column_kinds, time_limit=self.time_limit)
        deadline = begin(family, options)
        schema, table, _, _ = read_inputs(
            RowArguments(X), family, options, schema_without_named_keys(X, family, options)
        )
        n_rows, seed = len(table), check_random_state(self.random_state).randint(2**31)
        rows = Sample(table, np.arange(n_rows), np.zeros((n_rows, 0)), np.ones(n_rows, np.float32))
        rng, share = np.random.default_rng(seed), self.validation or 0
        kept, held_out = splits.random_splits(n_rows, 1, share, strata=None, groups=None, rng=rng)[
            0
        ]
        valid = rows.take(held_out) if len(held_out) else None
        recipe = PretrainingRecipe.of(
            family.settings, n_rows, len(schema.names), validated=valid is not None
        )
        entries = mask_entries(self.column_groups, schema.names)
        with (
            winding_up_on_interrupt(deadline),
            using_cores(self.n_jobs),
            monitoring("Pretraining", 1, verbose=self.verbose) as monitor,
        ):
            pretraining = Pretraining(recipe, entries, self.pretraining_ratio, seed)
            model = pretraining.fit(
                rows.take(kept), valid, deadline, partial(monitor.record, 0, False)
            )
            self._adopt(Pretrained(schema, model, recipe.resolved, monitor.history()))
        return self

    def embed(self, X: Any) -> Floats:
        """Return the sum of the steps' decisions, [rows, n_d]."""
        learned = self._learned
        with using_cores(self.n_jobs):
            table = learned.schema.encode(as_frame(X), type(self).__name__)
            return in_chunks(learned.model.embed, table)

    def transform(self, X: Any) -> Floats:
        """Do the same as `embed`."""
        return self.embed(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array([f"tabnet{i}" for i in range(self._learned.resolved["n_d"])], object)

    def fill_missing(self, X: Any) -> pd.DataFrame:
        """Return a copy of X in which the decoder's guesses stand for the missing cells.

        A column that was constant or empty at fit, or has over 255 levels, keeps its gaps.
        """
        from tabgrove.tabnet.reconstruction import filled

        learned, frame = self._learned, as_frame(X)
        table = learned.schema.encode(frame, type(self).__name__)
        with using_cores(self.n_jobs):
            return with_gaps_filled(X, learned.schema, table, filled(learned.model, table))

    def _load(self, state: State) -> Pretrained:
        return Pretrained.from_state(state)

    def _attributes(self, fitted: Pretrained) -> State:
        shown = training_attributes(fitted.schema, fitted.history) | fitted.resolved
        return super()._attributes(fitted) | shown

    def __sklearn_clone__(self) -> Self:
        """Copy a fitted pretrainer as it is, so that a search can pass it on."""
        return copy.copy(self) if self.__sklearn_is_fitted__() else super().__sklearn_clone__()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
