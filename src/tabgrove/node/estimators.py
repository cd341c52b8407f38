"""NODE's estimators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.estimator.predictors import Classifier, Ranker, Regressor
from tabgrove.fitting.rows import RowArguments, read_rows
from tabgrove.model.bags import predict_raw
from tabgrove.neural.estimator import NeuralEstimator
from tabgrove.node import analysis, views
from tabgrove.node.effects import Effects, effects_of
from tabgrove.node.family import NODEFamily
from tabgrove.node.settings import NODESettings
from tabgrove.node.sparse import SparseNODE
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import picked
from tabgrove.table.table import Table
from tabgrove.targets.scoring import make_score

# The authors validate and keep a checkpoint every 100 steps, and wait 5,000 for a better score.
_PAPER = {
    "init": "random",
    "n_trees": 2048,
    "depth": 6,
    "n_layers": 1,
    "choice": "entmax",
    "entmax_alpha": 1.5,
    "mirror_inputs": False,
    "optimizer": "qhadam",
    "learning_rate": 0.001,
    "batch_size": 512,
    "steps_per_epoch": 100,
    "patience": 50,
    "max_epochs": 10_000,
    "validation": 0.2,
    "averaging": "checkpoints",
    "scaling": "quantile",
    "n_bags": 1,
    "max_columns": None,
}
_SHUFFLES = 3
_Shuffle = Callable[[Sequence[SparseNODE], Table], Floats]  # gives the bags' mean raw output


@dataclass(kw_only=True, eq=False, repr=False)
class NODEEstimator(NODESettings, NeuralEstimator[SparseNODE]):
    """What NODE's classifier, regressor and ranker share."""

    _presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": _PAPER,
        "paper-deep": _PAPER | {"n_layers": 8, "n_trees": 128, "extra_outputs": 2},
    }

    def effects(self, output: Any = None) -> Effects:
        """Return a model with `max_interaction` as tables, for one class or target."""
        with using_cores(self.n_jobs):
            return effects_of(self._learned, output)

    def permutation_importances(
        self, X: Any, y: Any, *, qid: Any = None, random_state: int = 0
    ) -> pd.Series:
        """How much `scoring` falls when each column is shuffled. Use rows that it has not seen."""
        fall, rng = self._fall_in_score(X, y, qid), np.random.default_rng(random_state)
        falls = [
            fall(partial(analysis.with_column_shuffled, column=column, rng=rng))
            for column in range(self.n_features_in_)
        ]
        return pd.Series(falls, self._learned.schema.names, name="importance")

    def layer_importances(
        self, X: Any, y: Any, *, qid: Any = None, random_state: int = 0
    ) -> pd.DataFrame:
        """How much `scoring` falls when each layer's outputs are shuffled between the rows.

        "as_input" shuffles only what later layers read; "everywhere" its own part of the
        prediction too.
        """
        fall, rng = self._fall_in_score(X, y, qid), np.random.default_rng(random_state)
        falls = {
            where: [
                fall(partial(analysis.with_layer_shuffled, layer=layer, where=where, rng=rng))
                for layer in range(len(self._bag(0).layers))
            ]
            for where in cast(Any, ("everywhere", "as_input"))
        }
        return pd.DataFrame(falls).rename_axis("layer")

    def layer_contributions(self, X: Any) -> pd.Series:
        """Each layer's share of the trees' mean absolute output."""
        with using_cores(self.n_jobs):
            return analysis.layer_contributions(self._learned.bags, self._table(X))

    def tree_contributions(self, X: Any, *, bag: int = 0) -> pd.Series:
        """Each tree's share of the trees' mean absolute output, by layer and tree."""
        with using_cores(self.n_jobs):
            return analysis.tree_contributions(self._bag(bag), self._table(X))

    def learned_importances(
        self, X: Any, y: Any, *, qid: Any = None, bag: int = 0, random_state: int = 0
    ) -> pd.Series:
        """How much one bag's `scoring` falls when later layers read one tree's output shuffled.

        These outputs are the paper's learned features, listed by layer, tree and output. Each that
        is read costs a pass through the later layers, so a few hundred rows are enough.
        """
        model, (table, score) = self._bag(bag), self._scored_rows(X, y, qid)
        with using_cores(self.n_jobs):
            return analysis.learned_importances(model, table, score, random_state)

    def selectors(self, *, bag: int = 0) -> pd.DataFrame:
        """The weight that each question gives to each original column, and to earlier layers.

        One line per layer, tree and level.
        """
        return views.selectors(self._bag(bag), self._learned.schema)

    def tree_rules(self, tree: int = 0, *, layer: int = 0, bag: int = 0) -> views.TreeRules:
        """One tree's questions in words, and what each leaf adds to the raw output."""
        return views.tree_rules(self._bag(bag), self._learned, layer, tree)

    def _family(self) -> NODEFamily:
        return NODEFamily(picked(NODESettings, self))

    def _scored_rows(self, X: Any, y: Any, qid: Any) -> tuple[Table, Callable[[Floats], float]]:
        """Return the encoded rows, and what scores raw outputs for them."""
        if isinstance(self, Ranker) != (qid is not None):
            raise InputError("qid names each row's query: a ranker needs it, and no other model.")
        fitted, options = self._learned, replace(self._options(), time_column=None)
        given = RowArguments(X, y, None, qid)
        rows = read_rows(given, self._family(), options, fitted.schema, fitted.task).everything
        score = make_score(options.scoring, fitted.task, rows)
        return rows.table, lambda raw: score(raw / fitted.temperature)

    def _fall_in_score(self, X: Any, y: Any, qid: Any) -> Callable[[_Shuffle], float]:
        table, score = self._scored_rows(X, y, qid)

        def score_of(outputs: _Shuffle) -> float:
            with using_cores(self.n_jobs):
                return score(outputs(self._learned.bags, table))

        before = score_of(predict_raw)
        return lambda shuffle: (
            before - float(np.mean([score_of(shuffle) for _ in range(_SHUFFLES)]))
        )


@dataclass(kw_only=True, eq=False, repr=False)
class NODEClassifier(Classifier[SparseNODE], NODEEstimator):
    """Neural oblivious decision ensembles for two classes, many classes or several labels.

    Examples
    --------
    >>> from tabgrove import NODEClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = NODEClassifier(random_state=0).fit(X, y)
    >>> model.classes_.tolist(), model.predict_proba(X[:3]).shape
    (['default', 'repaid'], (3, 2))
    """


@dataclass(kw_only=True, eq=False, repr=False)
class NODERegressor(Regressor[SparseNODE], NODEEstimator):
    """Neural oblivious decision ensembles for one numeric target or several.

    Examples
    --------
    >>> from tabgrove import NODERegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 600, n_columns=4, random_state=0)
    >>> model = NODERegressor(random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.8
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class NODERanker(Ranker[SparseNODE], NODEEstimator):
    """Neural oblivious decision ensembles that order the rows of each query.

    Examples
    --------
    >>> from tabgrove import NODERanker
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> grades, queries = (y > 0) * 1, X.index // 10
    >>> ranker = NODERanker(n_bags=1, random_state=0).fit(X, grades, qid=queries)
    >>> ranker.score(X, grades, queries) > 0.9
    True
    """
