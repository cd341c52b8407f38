"""Deep learning on tables, as scikit-learn estimators that take the table as it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tabgrove import legacy
from tabgrove.errors import (
    DriftWarning,
    InputError,
    InputWarning,
    LeakWarning,
    ModelFileError,
    TrainingError,
)
from tabgrove.version import __version__

if TYPE_CHECKING:
    from tabgrove.auto.estimators import AutoClassifier, AutoRegressor
    from tabgrove.deepforest.estimators import DeepForestClassifier, DeepForestRegressor
    from tabgrove.deepforest.transformer import MultiGrainedScanner
    from tabgrove.mlp.estimators import MLPClassifier, MLPRegressor
    from tabgrove.model.explanation import Explanation
    from tabgrove.model.fitted import load
    from tabgrove.node.estimators import NODEClassifier, NODERanker, NODERegressor
    from tabgrove.reading.files import read_table
    from tabgrove.reading.sources import scan_table
    from tabgrove.tabnet.estimators import TabNetClassifier, TabNetRegressor
    from tabgrove.tabnet.pretraining import TabNetPretrainer
    from tabgrove.tabpet.estimators import TabPETClassifier, TabPETRegressor
    from tabgrove.tune.search import OptunaSearch

__all__ = [
    "AutoClassifier",
    "AutoRegressor",
    "DeepForestClassifier",
    "DeepForestRegressor",
    "DriftWarning",
    "Explanation",
    "InputError",
    "InputWarning",
    "LeakWarning",
    "MLPClassifier",
    "MLPRegressor",
    "ModelFileError",
    "MultiGrainedScanner",
    "NODEClassifier",
    "NODERanker",
    "NODERegressor",
    "OptunaSearch",
    "TabNetClassifier",
    "TabNetPretrainer",
    "TabNetRegressor",
    "TabPETClassifier",
    "TabPETRegressor",
    "TrainingError",
    "__version__",
    "load",
    "read_table",
    "scan_table",
]

legacy.install()

_MODULES = {
    "Explanation": "tabgrove.model.explanation",
    "MultiGrainedScanner": "tabgrove.deepforest.transformer",
    "OptunaSearch": "tabgrove.tune.search",
    "scan_table": "tabgrove.reading.sources",
    "load": "tabgrove.model.fitted",
    "read_table": "tabgrove.reading.files",
}


def __getattr__(name: str) -> Any:
    """Import on first use: scikit-learn, pandas and torch take seconds."""
    from tabgrove.estimator.registry import ESTIMATORS

    module = (_MODULES | ESTIMATORS).get(name)
    if module is None:
        raise AttributeError(f"module 'tabgrove' has no attribute {name!r}")
    return getattr(import_module(module), name)


def __dir__() -> list[str]:
    return __all__
