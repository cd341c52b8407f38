"""Opening the pickles of the first release, which name its classes by their modules.

Today's pickles hold the model file's state instead, so classes are free to move. When one that the
first release pickled does move, rename its module and list it here.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each module that is gone, with its successor and the classes that have another name there.
_MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "core": ("estimator", {}),
    "core.explanation": ("model.explanation", {}),
    "core.fitted": ("model.fitted", {}),
    "core.intervals": ("model.intervals", {}),
    "core.notices": ("model.drift", {}),
    "core.tasks": (
        "legacy",
        {name: f"_Old{name}" for name in ("Classification", "Regression", "Ranking")},
    ),
    "deepforest.binning": ("inputs.bins", {}),
    "mlp.member": ("mlp.model", {"MLPMember": "MLPModel"}),
    "neural.backends": ("neural.torch.backends", {}),
    "neural.devices": ("neural.torch.devices", {}),
    "neural.embeddings": ("neural.torch.embeddings", {}),
    "neural.encoding": ("legacy", {"InputEncoder": "_OldFields"}),
    "neural.entmax": ("neural.torch.entmax", {}),
    "neural.optimizers": ("neural.torch.optimizers", {}),
    "tabnet.member": ("tabnet.model", {"TabNetMember": "TabNetModel"}),
    "tabnet.pretrainer": ("tabnet.pretraining", {"_Learned": "Pretrained"}),
    "tabpet.member": ("tabpet.model", {"TabPETMember": "TabPETModel"}),
}


class _OldFields:
    """Takes the fields of a pickled object whose class has changed. They are its state."""

    def to_state(self) -> dict[str, Any]:
        return dict(vars(self))


class _OldTask(_OldFields):
    kind: str

    def to_state(self) -> dict[str, Any]:
        return {"kind": self.kind, **vars(self)}


class _OldClassification(_OldTask):
    kind = "classification"


class _OldRegression(_OldTask):
    kind = "regression"


class _OldRanking(_OldTask):
    kind = "ranking"


class _MovedModules:
    """The last of Python's module finders, so it is asked only for modules that do not exist."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_moved = name.startswith("tabgrove.") and name.partition(".")[2] in _MOVED
        return ModuleSpec(name, self, is_package=True) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python to make an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        successor, renamed = _MOVED[module.__name__.partition(".")[2]]
        found = import_module(f"tabgrove.{successor}")
        vars(module)["__getattr__"] = lambda name: getattr(found, renamed.get(name) or name)


def install() -> None:
    sys.meta_path.append(_MovedModules())


def take_state(attributes: dict[str, Any]) -> dict[str, Any] | None:
    """Remove what an estimator had learned from its old attributes, and return it as format 1."""
    if "_scan" in attributes:
        return {name: attributes.pop(f"_{name}").to_state() for name in ("schema", "task", "scan")}
    if (fitted := attributes.pop("_fitted", None)) is None:
        return None
    for old, new in (("members", "bags"), ("member", "model")):
        vars(fitted)[new] = vars(fitted).get(old)
    state: dict[str, Any] = fitted.to_state()
    return state
