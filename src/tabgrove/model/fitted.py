"""Everything that a fit learns, and the state in which a model file holds it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, Protocol, TypeVar

import numpy as np
from scipy import sparse

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.model.bags import BagModel, in_chunks, predict_raw
from tabgrove.model.distributions import Distributions
from tabgrove.model.drift import Profile, warn_of
from tabgrove.model.explanation import MOST_REFERENCE_ROWS, Explanation, spanning_rows
from tabgrove.model.intervals import Intervals
from tabgrove.model.relations import Relations
from tabgrove.model.shapley import WIDE, shapley_values, shapley_values_of_wide
from tabgrove.model.words import WordEffects, word_effects
from tabgrove.rules import FRACTION
from tabgrove.runtime.progress import History
from tabgrove.storage.state import State, checked, checked_number, require
from tabgrove.table.frames import Frame
from tabgrove.table.restoring import cells_of
from tabgrove.table.schema import Schema
from tabgrove.table.table import Layout, SparseTable, Table
from tabgrove.table.text import TextColumn
from tabgrove.targets.exposure import exposures_in, hide_exposure
from tabgrove.targets.naive import NaiveForecaster
from tabgrove.targets.tasks import Classification, Regression, Task

Bag = TypeVar("Bag", bound=BagModel, covariant=True)

_MOST_COMPARED = 20_000


class Findings(Protocol):
    """What a family learned about a fit as a whole, such as a graph of the columns."""

    def to_state(self) -> State: ...


class Loader(Protocol[Bag]):
    """The part of a family that reads a model file."""

    @staticmethod
    @abstractmethod
    def load_model(state: State, layout: Layout, n_outputs: int) -> Bag:
        """Rebuild one bag. Raise ValueError for anything that a kernel could trip over."""

    @staticmethod
    def load_findings(state: State) -> Findings | None:
        """Rebuild the family's findings, if it has any."""
        return None


@dataclass(frozen=True)
class Fitted(Generic[Bag]):
    """Everything that a fit learned. It predicts from encoded tables."""

    schema: Schema
    task: Task
    bags: Sequence[Bag]
    temperature: float
    importances: Floats
    background: Table  # the made-up rows that explanations compare with
    history: History
    resolved: State  # what each "auto" setting came to
    seed: int  # kept so that a warm start finds the same folds
    findings: Findings | None = None
    roles: State = field(default_factory=dict)  # the columns that `tabgrove fit` was given
    intervals: list[Intervals] = field(default_factory=list)  # one per target of a regressor
    profile: Profile | None = None
    score: State = field(default_factory=dict)  # see `held_out_score`
    naive: NaiveForecaster | None = None  # for a regression with a time column
    group_column: str | None = None  # the key that the fit found, and held out rows by
    time_column: str | None = None  # given or found
    has_lasting_folds: bool = False  # each row's own cells decided its fold
    relations: Relations | None = None  # how the last columns come from related tables
    distributions: Distributions | None = None

    is_shared: ClassVar[bool] = True  # a cluster gets it once

    def encode(self, frame: Frame, owner: str) -> Table:
        """Encode new rows, and warn of each column that is unlike the training rows."""
        table = self.schema.encode(frame, owner)
        warn_of([message for _, message in self._oddities(table)])
        return table

    def warn_of_drift(self, batch: Table) -> None:
        """Warn of columns that have changed within their range. `encode` has told of the others."""
        if self.distributions and (found := self.distributions.warnings(self.schema, batch)):
            told = dict(self._oddities(batch))
            warn_of([message for name, message in found.items() if name not in told])

    def _oddities(self, table: Table) -> list[tuple[str, str]]:
        return self.profile.oddities(self.schema, table, self.time_column) if self.profile else []

    @property
    def watched_output(self) -> int:
        return self.task.event if isinstance(self.task, Classification) else 0

    def predict_per_unit(self, table: Table) -> Floats:
        """Predict as if any exposure were 1."""
        return self._responses(self._per_unit(table)[0])

    def _responses(self, table: Table) -> Floats:
        return self.task.respond(predict_raw(self.bags, table) / self.temperature)

    def predict(self, table: Table) -> Floats:
        """Return probabilities or values, [rows, outputs]."""
        table, exposures = self._per_unit(table)
        found = self._responses(table)
        return found if exposures is None else found * exposures[:, None]

    def bounds(self, table: Table, coverage: float) -> Floats:
        """Return a regressor's intervals, [rows, targets, 2]."""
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

        table, exposures = self._per_unit(table)
        bounds = in_chunks(of_chunk, table) * (1 if exposures is None else exposures[:, None, None])
        return np.maximum(bounds, 0) if task.has_log_link else bounds

    def compared_with(self, reference: Table) -> Fitted[Bag]:
        """Return the model whose explanations start from these rows, or from a few like them."""
        if len(reference) == 0:
            raise InputError("The reference has no rows. Give those to compare with.")
        if len(reference) > MOST_REFERENCE_ROWS:
            some = reference.take(slice(None, None, 1 + len(reference) // _MOST_COMPARED))
            reference = spanning_rows(self.predict, some)
        return replace(self, background=reference)

    def explain(self, table: Table, frame: Frame | None = None) -> Explanation:
        """Without the frame that the table came from, its cells are restored from the table."""
        self._per_unit(table)  # so that an error names the user's row
        walked = self.predict, table, self.background
        if table.layout.n_columns > WIDE and not table.layout.sparse:
            values, base = shapley_values_of_wide(*walked, self.importances)
        else:
            values, base = shapley_values(*walked)
        scale = "probability" if self.task.kind == "classification" else "prediction"
        cells = cells_of(self.schema, table) if frame is None else self.schema.cells(frame)
        bases, outputs = np.tile(base, (len(table), 1)), self.task.output_names
        positive = getattr(self.task, "positive", None)
        words = {} if frame is None else self.words_in(table, frame)
        return Explanation(values, bases, cells, self.schema.names, outputs, scale, positive, words)

    def words_in(self, table: Table, frame: Frame) -> dict[int, WordEffects]:
        """Return what the words of each text column do, by its position."""
        schema = self.schema
        return {
            at: word_effects(
                self.predict,
                table,
                column,
                schema.slots[at],
                frame.column(schema.locate(frame)[at]),
            )
            for at, column in enumerate(schema.columns)
            if isinstance(column, TextColumn)
        }

    def _per_unit(self, table: Table) -> tuple[Table, Floats | None]:
        """Return the rows as the bags are to see them, and their exposures if there are any."""
        if (position := self.task.exposure) is None:
            return table, None
        exposures = exposures_in(table, self.schema, position)
        table = replace(table, numbers=np.array(table.numbers))
        hide_exposure(table, self.schema, position)
        return table, exposures

    @property
    def export_obstacles(self) -> list[str]:
        """The parts of this model that ONNX cannot hold."""
        wide = [each for each in self.schema.columns if each.kind in ("text", "vector")]
        found = [f"the {each.kind} column {each.name!r}" for each in wide]
        found += ["sparse input"] if self.schema.sparse else []
        return found + list(dict.fromkeys(x for bag in self.bags for x in bag.export_obstacles))

    def to_state(self) -> State:
        return {
            "resolved": joined(self.resolved, self.findings),
            "schema": self.schema.to_state(),
            "task": self.task.to_state(),
            "temperature": self.temperature,
            "importances": self.importances,
            "background": _table_state(self.background),
            "history": {name: np.array(values) for name, values in self.history.items()},
            "seed": self.seed,
            "roles": self.roles,
            "intervals": [each.to_state() for each in self.intervals],
            "profile": self.profile and self.profile.to_state(),
            "score": self.score,
            "naive": self.naive and self.naive.to_state(),
            "held_out_by": {"group": self.group_column, "time": self.time_column},
            "has_lasting_folds": self.has_lasting_folds,
            "relations": self.relations and self.relations.to_state(),
            "distributions": self.distributions and self.distributions.to_state(),
            "members": [bag.to_state() for bag in self.bags],
        }

    @classmethod
    def from_state(cls, state: State, family: Loader[Bag]) -> Fitted[Bag]:
        roles = dict(state["roles"])  # which had the codes for missing, up to format 3
        schema = Schema.from_state({"missing": roles.pop("missing", [])} | state["schema"])
        task = Task.from_state(state["task"])
        layout, (resolved, findings) = schema.layout, parted(state["resolved"], family)
        require(len(state["members"]) > 0, "it holds no model")
        require(task.exposure in (None, *layout.number_sources), "the exposure is no number")
        naive, held_out_by = state.get("naive"), state.get("held_out_by", {})
        stored = state.get("distributions")
        require(set(held_out_by.values()) <= {None, *schema.names}, "a column is unknown")
        return cls(
            schema=schema,
            task=task,
            bags=[family.load_model(each, layout, task.n_outputs) for each in state["members"]],
            temperature=checked_number(state["temperature"], 1e-6, 1e6),
            importances=checked(state["importances"], np.float64, layout.n_columns),
            background=_table_from_state(state["background"], layout),
            history={name: values.tolist() for name, values in state["history"].items()},
            resolved=resolved,
            findings=findings,
            seed=state["seed"],
            roles=roles,
            intervals=[Intervals.from_state(each, layout) for each in state.get("intervals", [])],
            profile=Profile.from_state(state["profile"], layout) if state.get("profile") else None,
            score=dict(state.get("score", {})),
            naive=naive and NaiveForecaster.from_state(naive, layout.n_columns, task.n_outputs),
            group_column=held_out_by.get("group"),
            time_column=held_out_by.get("time"),
            has_lasting_folds=bool(state.get("has_lasting_folds")),
            relations=Relations.from_state(state["relations"]) if state.get("relations") else None,
            distributions=stored and Distributions.from_state(stored, schema),
        )


def joined(resolved: State, findings: Findings | None) -> State:
    """Return the one dict in which a model file holds both the resolved settings and findings."""
    return resolved if findings is None else resolved | findings.to_state()


def parted(stored: State, family: Loader[BagModel]) -> tuple[State, Findings | None]:
    """Undo `joined`."""
    findings = family.load_findings(stored)
    taken = joined({}, findings)
    return {name: value for name, value in stored.items() if name not in taken}, findings


def _table_state(table: Table) -> State:
    if not isinstance(table, SparseTable):
        return {"numbers": table.numbers, "codes": table.codes}
    cells = table.numbers.tocoo()
    return {"numbers": cells.data, "at": np.array(cells.coords, np.int64), "codes": table.codes}


def _table_from_state(state: State, layout: Layout) -> Table:
    codes = checked(state["codes"], np.int32, None, len(layout.n_codes))
    require(((codes >= 0) & (codes < layout.n_codes)).all(), "a category code is out of range")
    shape = (len(codes), len(layout.number_sources))
    if not layout.sparse:
        return Table(checked(state["numbers"], np.float32, *shape, finite=False), codes, layout)
    cells = checked(state["numbers"], np.float32, None, finite=False)
    at = tuple(checked(state["at"], np.int64, 2, len(cells)))
    return SparseTable(sparse.csr_array((cells, at), shape), codes, layout)
