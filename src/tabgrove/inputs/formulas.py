"""Arithmetic on two or three numbers of a row, such as debt / income, as further inputs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.inputs.derived import once_per_fold
from tabgrove.inputs.numbers import NumberInputs, learn_numbers
from tabgrove.limits import LARGEST_NUMBER
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.storage.state import State, checked, require_indices
from tabgrove.table.schema import Schema
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample

NOTHING, MINUS, PLUS, TIMES, OVER = range(5)
_SIGNS = {MINUS: "-", PLUS: "+", TIMES: "*", OVER: "/"}


class Formula(NamedTuple):
    """It stands for `(a first b) second c`, where the letters are number slots."""

    a: int
    first: int
    b: int
    second: int = NOTHING
    c: int = 0

    @property
    def slots(self) -> tuple[int, ...]:
        return (self.a, self.b) if self.second == NOTHING else (self.a, self.b, self.c)

    def in_words(self, schema: Schema) -> str:
        a, b, *c = (schema.names[schema.layout.number_sources[slot]] for slot in self.slots)
        pair = f"{a} {_SIGNS[self.first]} {b}"
        if not c:
            return pair
        needs_brackets = self.first in (MINUS, PLUS) and self.second in (TIMES, OVER)
        return f"{f'({pair})' if needs_brackets else pair} {_SIGNS[self.second]} {c[0]}"


@dataclass(frozen=True)
class FormulaInputs:
    """Some formulas' results, which are then scaled and flagged as a table's own numbers are.

    A result is missing if one of its numbers is, or if it divides by zero.
    """

    formulas: Ints  # [formulas, 5] int64, each as a `Formula`
    offsets: Floats  # [formulas, 3] float64: what the table took from each number to centre it
    results: NumberInputs  # whose slots are the formulas

    @cached_property
    def by_input(self) -> list[Formula]:
        used = np.r_[self.results.slots, self.results.flagged]
        return [Formula(*each) for each in self.formulas[used].tolist()]

    @property
    def width(self) -> int:
        return self.results.width

    @property
    def nanoseconds_per_row(self) -> float:
        return 5 * len(self.formulas) + self.results.nanoseconds_per_row

    @property
    def number_slots(self) -> Ints:
        return np.array([slot for each in self.by_input for slot in each.slots], np.int64)

    def names(self, schema: Schema) -> list[str]:
        return [each.in_words(schema) for each in self.by_input]

    def fill(self, table: Table, inputs: Floats, first: int) -> None:
        self.results.fill(_results_of(self.formulas, self.offsets, table), inputs, first)

    def hide_targets(self, sample: Sample, own: Floats, rng: np.random.Generator) -> None:
        """No target goes into a formula."""

    def source_slots(self, layout: Layout) -> list[tuple[int, ...]]:
        return [each.slots for each in self.by_input]

    def rounded(self) -> Self:
        return replace(self, results=self.results.rounded())

    def to_onnx(self, rows: RowValues) -> list[Value]:
        a, b, c = (
            rows.numbers.take(self.formulas[:, 2 * i]).to(np.float64) + self.offsets[:, i]
            for i in range(3)
        )
        found = _as_nodes(_as_nodes(a, self.formulas[:, 1], b), self.formulas[:, 3], c)
        is_known = found("Abs") <= LARGEST_NUMBER  # which is false for NaN
        results = found.unless(is_known("Not"), np.nan).to(np.float32)
        return self.results.to_onnx(replace(rows, numbers=results))

    def to_state(self) -> State:
        own = {"formulas": self.formulas, "offsets": self.offsets}
        return own | {"results": self.results.to_state()}

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        formulas = checked(state["formulas"], np.int64, None, 5)
        require_indices(formulas[:, ::2], len(layout.number_sources))
        require_indices(formulas[:, 1] - 1, len(_SIGNS))
        require_indices(formulas[:, 3], 1 + len(_SIGNS))
        results = NumberInputs.from_state(state["results"], _layout_of(len(formulas)))
        return cls(formulas, checked(state["offsets"], np.float64, len(formulas), 3), results)


@once_per_fold
def learn_formulas(
    sample: Sample, chosen: tuple[Formula, ...], offsets: tuple[float, ...], scaling: str | None
) -> FormulaInputs:
    """`offsets` has what must be added to each number slot to give the user's number."""
    formulas = np.array(chosen, np.int64)
    own_offsets = np.array(offsets)[formulas[:, ::2]]
    results = _results_of(formulas, own_offsets, sample.own_table())
    of_results = replace(sample, table=results, rows=np.arange(len(sample)))
    return FormulaInputs(formulas, own_offsets, learn_numbers(of_results, scaling, None))


def _results_of(formulas: Ints, offsets: Floats, table: Table) -> Table:
    results = np.empty((len(table), len(formulas)), np.float32)
    _compute(np.ascontiguousarray(table.numbers), formulas, offsets, results)
    return Table(results, table.codes[:, :0], _layout_of(len(formulas)))


def _layout_of(n_formulas: int) -> Layout:
    return Layout(n_formulas, np.arange(n_formulas), *np.zeros((2, 0), np.int64))


def _as_nodes(left: Value, operations: Ints, right: Value) -> Value:
    """Apply each column's own operation."""
    options = {MINUS: left - right, PLUS: left + right, TIMES: left * right, OVER: left / right}
    for operation in np.intersect1d(operations, list(options)).tolist():
        left = left.unless(operations == operation, options[operation])
    return left


@bare_kernel
def _compute(numbers: Floats, formulas: Ints, offsets: Floats, results: Floats) -> None:
    for row in range(len(numbers)):
        for i in range(len(formulas)):
            value = numbers[row, formulas[i, 0]] + offsets[i, 0]
            for step in (1, 2):
                operation = formulas[i, 2 * step - 1]
                other = numbers[row, formulas[i, 2 * step]] + offsets[i, step]
                if operation == MINUS:
                    value -= other
                elif operation == PLUS:
                    value += other
                elif operation == TIMES:
                    value *= other
                elif operation == OVER:
                    value /= other
            results[row, i] = value if abs(value) <= LARGEST_NUMBER else np.nan
