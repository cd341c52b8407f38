"""Everything that a fit learns, and its way into and out of a model file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from importlib.metadata import version
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tabgrove.arrays import Floats
from tabgrove.errors import InputError, InputWarning, ModelFileError
from tabgrove.estimator import registry
from tabgrove.model.bags import BagModel, in_chunks, predict_raw
from tabgrove.model.drift import Profile
from tabgrove.model.explanation import Explanation, shapley_values
from tabgrove.model.intervals import Intervals
from tabgrove.settings import FRACTION
from tabgrove.storage.modelfile import is_storable, read_model_file, write_model_file
from tabgrove.storage.state import checked, require
from tabgrove.table.frames import Frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import Layout, SparseTable, Table
from tabgrove.targets.tasks import TASKS, Regression, Task
from tabgrove.version import __version__

_LIBRARIES = ("numba", "numpy", "pandas", "scikit-learn", "torch")
# The weights hold all that `pretrained` gave, and a file must not say where to write or connect.
_NEVER_STORED = ("pretrained", "checkpoint", "cluster")


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    task: Task
    members: list[BagModel]
    temperature: float
    importances: Floats
    background: Table  # the rows that explanations compare with
    history: dict[str, list[Any]]
    resolved: dict[str, Any]  # what each "auto" setting came to
    seed: int  # kept so that a warm start finds the same folds
    roles: dict[str, Any] = field(default_factory=dict)  # the columns that `tabgrove fit` was given
    intervals: list[Intervals] = field(default_factory=list)  # one per target of a regressor
    profile: Profile | None = None
    score: dict[str, Any] = field(default_factory=dict)  # see `held_out_score`

    is_shared: ClassVar[bool] = True  # a cluster gets it once

    def encode(self, frame: Frame, owner: str) -> Table:
        """New rows, with a warning for each column that is unlike the training rows."""
        table = self.schema.encode(frame, owner)
        if self.profile is not None:
            self.profile.warn_of_changes(self.schema, table)
        return table

    def predict(self, table: Table) -> Floats:
        """Probabilities or values, [rows, outputs]."""
        return self.task.respond(predict_raw(self.members, table) / self.temperature)

    def bounds(self, table: Table, coverage: float) -> Floats:
        """A regressor's intervals, [rows, targets, 2]."""
        task = self.task
        assert isinstance(task, Regression)
        if not FRACTION.accepts(coverage):
            raise InputError(f"coverage must be {FRACTION.wanted}; got {coverage!r}.")
        if not self.intervals:
            raise InputError(
                "Intervals need held-out rows, and this fit had none. Set a validation."
            )

        def of_chunk(chunk: Table) -> Floats:
            found = self.predict(chunk)
            pairs = zip(self.intervals, task.standardise(found).T, strict=True)
            reach = np.stack([each.reach(chunk, own, coverage) for each, own in pairs], 1)
            return found[..., None] + reach * task.scale[:, None]

        bounds = in_chunks(of_chunk, table)
        return np.maximum(bounds, 0) if task.loss == "poisson" else bounds

    def explain(self, table: Table, frame: Frame) -> Explanation:
        values, base = shapley_values(self.predict, table, self.background)
        scale = "probability" if self.task.kind == "classification" else "prediction"
        cells, names = self.schema.cells(frame), self.schema.names
        return Explanation(
            values, np.tile(base, (len(table), 1)), cells, names, self.task.output_names, scale
        )

    @property
    def export_obstacles(self) -> list[str]:
        """What ONNX cannot hold."""
        found = [
            f"the text column {each.name!r}" for each in self.schema.columns if each.kind == "text"
        ]
        return (
            found
            + ["sparse input"] * self.schema.sparse
            + getattr(self.members[0], "export_obstacles", [])
        )

    def to_state(self) -> dict[str, Any]:
        if not is_storable(task := asdict(self.task)):  # type: ignore[call-overload]
            raise InputError("Only text, number, boolean and date labels can be saved. Convert y.")
        return {
            "resolved": self.resolved,
            "schema": self.schema.to_state(),
            "task": {"kind": self.task.kind, **task},
            "temperature": self.temperature,
            "importances": self.importances,
            "background": _table_state(self.background),
            "history": {name: np.array(values) for name, values in self.history.items()},
            "seed": self.seed,
            "roles": self.roles,
            "intervals": [each.to_state() for each in self.intervals],
            "profile": self.profile and self.profile.to_state(),
            "score": self.score,
            "members": [member.to_state() for member in self.members],
        }

    @classmethod
    def from_state(
        cls, state: dict[str, Any], member_from_state: Callable[..., BagModel]
    ) -> Fitted:
        schema, task_fields = Schema.from_state(state["schema"]), dict(state["task"])
        task, layout = TASKS[task_fields.pop("kind")](**task_fields), schema.layout
        require(len(state["members"]) > 0 and state["temperature"] > 0, "it holds no model")
        n_slots = len(layout.number_sources) + len(layout.code_sources)
        return cls(
            schema=schema,
            task=task,
            members=[member_from_state(each, layout, task.n_outputs) for each in state["members"]],
            temperature=state["temperature"],
            importances=checked(state["importances"], np.float64, layout.n_columns),
            background=_table_from_state(state["background"], layout),
            history={name: values.tolist() for name, values in state["history"].items()},
            resolved=state["resolved"],
            seed=state["seed"],
            roles=state["roles"],
            intervals=[Intervals.from_state(each, n_slots) for each in state.get("intervals", [])],
            profile=Profile.from_state(state["profile"], layout) if state.get("profile") else None,
            score=dict(state.get("score", {})),
        )


def save_state(estimator: Any, state: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """`load` builds the estimator from its settings, and hands `state` to its `_restore`."""
    header = {"estimator": _stable_name(type(estimator)), "settings": _storable_settings(estimator)}
    versions = {"tabgrove": __version__} | {name: version(name) for name in _LIBRARIES}
    write_model_file(path, header | state | {"versions": versions})


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code from the file is run."""
    return restore(read_model_file(path), path)


def restore(state: dict[str, Any], path: str | os.PathLike[str]) -> Any:
    try:
        if state["estimator"].startswith("pytorch_tabnet."):
            raise ModelFileError(f"Open {path} with load_model, on the class that saved it.")
        if state["estimator"] not in registry.ESTIMATORS:
            raise ModelFileError(
                f"{path} holds a {state['estimator']!r}, which this tabgrove lacks. Upgrade it."
            )
        kind = registry.estimator_named(state["estimator"])
        # A later release may have more settings.
        known = {setting.name for setting in fields(kind)} - set(_NEVER_STORED)
        estimator = kind(**{k: v for k, v in state["settings"].items() if k in known})
        estimator._restore(state)
    except ModelFileError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, ArithmeticError) as error:
        raise ModelFileError(
            f"{path} is damaged: its contents do not fit together ({error}). Restore it from a "
            "copy, or fit the model again."
        ) from error
    return estimator


def _table_state(table: Table) -> dict[str, Any]:
    if not isinstance(table, SparseTable):
        return {"numbers": table.numbers, "codes": table.codes}
    cells = table.numbers.tocoo()
    return {"numbers": cells.data, "at": np.array(cells.coords, np.int64), "codes": table.codes}


def _table_from_state(state: dict[str, Any], layout: Layout) -> Table:
    codes = checked(state["codes"], np.int32, None, len(layout.n_codes))
    require(((codes >= 0) & (codes < layout.n_codes)).all(), "a category code is out of range")
    shape = (len(codes), len(layout.number_sources))
    if not layout.sparse:
        return Table(checked(state["numbers"], np.float32, *shape, finite=False), codes, layout)
    cells = checked(state["numbers"], np.float32, None, finite=False)
    at = tuple(checked(state["at"], np.int64, 2, len(cells)))
    return SparseTable(sparse.csr_array((cells, at), shape), codes, layout)


def _stable_name(kind: type) -> str:
    """A user's subclass is stored as the estimator that it extends."""
    for base in kind.__mro__:
        if registry.ESTIMATORS.get(base.__name__) == base.__module__:
            return base.__name__
    raise InputError(f"{kind.__name__} is not in tabgrove's registry, so it cannot be saved.")


def _storable_settings(estimator: Any) -> dict[str, Any]:
    given = {k: v for k, v in estimator.get_params(deep=False).items() if k not in _NEVER_STORED}
    if left_out := [name for name, value in given.items() if not is_storable(value)]:
        warnings.warn(
            f"The model file cannot hold the objects given as {' and '.join(left_out)}. The loaded "
            "model will predict the same, but set them again before fitting it anew.",
            InputWarning,
            stacklevel=4,
        )
    return {name: value for name, value in given.items() if name not in left_out}
