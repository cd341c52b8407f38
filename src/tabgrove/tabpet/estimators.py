"""Tab-PET's estimators."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.neural.estimator import NeuralEstimator
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import picked
from tabgrove.storage.state import State
from tabgrove.tabpet.family import TabPETFamily
from tabgrove.tabpet.model import TabPETModel, large_batches_on
from tabgrove.tabpet.settings import TabPETSettings
from tabgrove.tabpet.spectral import effective_rank
from tabgrove.tabpet.views import AttentionMaps, attention_maps

_PAPER = {
    "width": 192,
    "n_blocks": 3,
    "n_heads": 8,
    "number_embedding": "linear",
    "alpha": "auto",
    "alpha_search": "full",
    "k": "paper",
    "scaling": "standard",
    "token_rate": 1.0,
    "attention_dropout": 0.2,
    "dropout": 0.1,
    "learning_rate": 1e-4,
    "weight_decay": 1e-5,
    "batch_size": 32,
    "max_epochs": 500,
    "patience": 50,
    "averaging": None,
    "validation": 0.25,
    "n_bags": 1,
    "max_columns": None,
}
_PAPER_BY_BACKBONE: dict[str, State] = {
    "saint": {
        "width": 32,
        "n_blocks": 1,
        "n_heads": 4,
        "number_embedding": "mlp",
        "attention_dropout": 0.8,
        "dropout": 0.8,
        "batch_size": 256,
    },
    "tabtransformer": {"width": 32, "n_blocks": 6, "attention_dropout": 0.1},
}


@dataclass(kw_only=True, eq=False, repr=False)
class TabPETEstimator(TabPETSettings, NeuralEstimator[TabPETModel]):
    """What Tab-PET's classifier and regressor share."""

    _presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _PAPER}

    @classmethod
    def _preset(cls, name: str, overrides: State) -> State:
        sizes = _PAPER_BY_BACKBONE.get(str(overrides.get("backbone")), {})
        return super()._preset(name, overrides) | sizes

    def attention_maps(self, X: Any, *, block: int = -1, bag: int = 0) -> AttentionMaps:
        """Return one block's attention between columns. In FT-Transformer's last, only CLS asks."""
        with using_cores(self.n_jobs):
            return attention_maps(self._bag(bag), self._table(X), self._learned.schema.names, block)

    def effective_rank(self, X: Any) -> float:
        """Return the effective rank of these rows' `embed`, as a mean over the bags."""
        bags = range(len(self._learned.bags))
        return float(np.mean([effective_rank(self.embed(X, bag=bag)) for bag in bags]))

    @contextmanager
    def _predicting(self) -> Iterator[None]:
        with super()._predicting(), large_batches_on(self.device if self.fused_gpu else "cpu"):
            yield

    def _family(self) -> TabPETFamily:
        return TabPETFamily(picked(TabPETSettings, self))


@dataclass(kw_only=True, eq=False, repr=False)
class TabPETClassifier(Classifier[TabPETModel], TabPETEstimator):
    """Tab-PET for two classes, many classes or several labels.

    Examples
    --------
    >>> from tabgrove import TabPETClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = TabPETClassifier(n_bags=1, max_epochs=10, random_state=0).fit(X, y)
    >>> model.classes_.tolist(), model.predict_proba(X[:3]).shape
    (['default', 'repaid'], (3, 2))
    """

    _presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": _PAPER | {"class_weight": "balanced", "scoring": "balanced_accuracy"}
    }


@dataclass(kw_only=True, eq=False, repr=False)
class TabPETRegressor(Regressor[TabPETModel], TabPETEstimator):
    """Tab-PET for one numeric target or several.

    Examples
    --------
    >>> from tabgrove import TabPETRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 600, n_columns=4, random_state=0)
    >>> model = TabPETRegressor(n_bags=1, max_epochs=10, random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.8
    True
    """
