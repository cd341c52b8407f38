"""The stable names of the families and their estimators. A new family is one line here."""

from typing import NamedTuple


class Entry(NamedTuple):
    """Where a family lives. Its package has the modules `family` and `estimators`."""

    package: str
    prefix: str  # of its classes, such as NODEFamily and NODEClassifier
    tasks: tuple[str, ...] = ("classification", "regression")


FAMILIES = {
    "auto": Entry("tabgrove.auto", "Auto"),
    "node": Entry("tabgrove.node", "NODE", ("classification", "regression", "ranking")),
    "deep-forest": Entry("tabgrove.deepforest", "DeepForest"),
    "tabnet": Entry("tabgrove.tabnet", "TabNet"),
    "tab-pet": Entry("tabgrove.tabpet", "TabPET"),
    "mlp": Entry("tabgrove.mlp", "MLP"),
    "trees": Entry("tabgrove.trees", "BoostedTrees"),
    "linear": Entry("tabgrove.linear", "Linear"),
}
DEFAULT_FAMILY, RANKING_FAMILY = "auto", "node"
SUFFIXES = {"classification": "Classifier", "regression": "Regressor", "ranking": "Ranker"}


def estimator_modules() -> dict[str, str]:
    """Return the module of every class that a model file may name."""
    return {"TabNetPretrainer": "tabgrove.tabnet.pretraining"} | {
        entry.prefix + SUFFIXES[task]: f"{entry.package}.estimators"
        for entry in FAMILIES.values()
        for task in entry.tasks
    }
