"""An additive NODE as tables: what each column, and each chosen pair, adds to a prediction."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats, Ints
from tabgrove.errors import InputError
from tabgrove.inputs.bands import as_intervals, show_band
from tabgrove.limits import LARGEST_NUMBER
from tabgrove.model.bags import predict_raw
from tabgrove.model.fitted import Fitted
from tabgrove.node.sparse import SparseNODE
from tabgrove.node.terms import Terms
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.columns import NumberColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.schema import listing
from tabgrove.table.table import Table
from tabgrove.targets.tasks import Classification, Regression

MISSING, UNSEEN = "(missing)", "(unseen)"
Term: TypeAlias = str | tuple[str, str]
Link: TypeAlias = Literal["identity", "log", "logit", "softmax"]


@dataclass(frozen=True, repr=False)
class Effects:
    """A whole additive model. Add to `base` a row's effect from every table, and undo the `link`.

    Attributes
    ----------
    output : label
        The class or target that the effects are about.
    link : "identity", "log", "logit" or "softmax"
        What they add up to: the prediction, its logarithm, the log-odds, or one class's logit.
    base : float
    tables : dict
        A frame for each column's name, and for each pair of names, the strongest first. Its index
        holds intervals or levels. "share" is the training weight in a column's line, by which its
        "effect" averages zero. With the log link, "factor" is the effect as a multiplier.

    Examples
    --------
    >>> from tabgrove import NODEClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = NODEClassifier(max_interaction=1, n_bags=1, random_state=0).fit(X, y)
    >>> effects = model.effects()
    >>> effects.link, "income" in effects.tables
    ('logit', True)
    """

    output: Hashable
    link: Link
    base: float
    tables: dict[Term, pd.DataFrame]

    def to_frame(self) -> pd.DataFrame:
        """Return the base and all the tables in one, with the bands in words."""
        lines = [{"column": "(base)", "effect": self.base}]
        for term, table in self.tables.items():
            for cells, line in zip(table.index, table.to_dict("records"), strict=True):
                names, cells = ((term,), (cells,)) if isinstance(term, str) else (term, cells)
                place = zip(("column", "other_column"), names, strict=False)
                words = zip(("cell", "other_cell"), map(show_label, cells), strict=False)
                lines.append({**dict(place), **dict(words), **line})
        columns = ["column", "cell", "other_column", "other_cell", "share", "effect"]
        found = pd.DataFrame(lines, columns=columns)
        return found.assign(factor=np.exp(found["effect"])) if self.link == "log" else found

    def __repr__(self) -> str:
        return f"Effects({self.link} link, of {listing(list(self.tables))})"


def show_label(cell: object) -> str:
    return show_band(cell) if isinstance(cell, pd.Interval) else str(cell)


class _Axis(NamedTuple):
    """One slot's cells."""

    slot: int
    edges: Floats | None  # of a number
    shares: Floats

    @property
    def values(self) -> Floats:
        """One value of each cell."""
        if self.edges is None:
            return np.arange(len(self.shares), dtype=np.float32)
        return np.r_[self.edges, LARGEST_NUMBER, np.nan]

    def places_in(self, edges: Floats | None) -> Ints:
        """Return where each cell is among those that some of the edges make."""
        if edges is None:
            return np.arange(len(self.shares))
        return np.r_[np.searchsorted(edges, self.values[:-1]), len(edges) + 1]

    def with_edges(self, edges: Floats | None) -> "_Axis":
        shares = np.bincount(self.places_in(edges), self.shares).astype(np.float64)
        return _Axis(self.slot, edges, shares)


def effects_of(fitted: Fitted[SparseNODE], output: Hashable) -> Effects:
    if not isinstance(fitted.findings, Terms):
        raise InputError("Only an additive model is a sum of effects. Fit with max_interaction.")
    return _Reader(fitted, fitted.findings, output).read()


class _Reader:
    """As the model is a sum, its outputs for rows that differ in one or two cells say it all."""

    def __init__(self, fitted: Fitted[SparseNODE], terms: Terms, output: Hashable) -> None:
        self.fitted, self.terms = fitted, terms
        self.output, self.link, self.number, self.factor, self.constant = _scale_of(fitted, output)

    def read(self) -> Effects:
        origin = float(self._outputs([]))
        used = set(self.terms.pairs.ravel().tolist())
        for bag in self.fitted.bags:
            slots = bag.encoder.source_slots(self.fitted.schema.layout)
            used.update(slots[bag.layers[0].columns].tolist())
        axes = {slot: self._axis(slot) for slot in sorted(used)}
        singles = {slot: self._outputs([axis]) - origin for slot, axis in axes.items()}
        base, found = origin + self.constant, list[tuple[list[_Axis], Floats]]()
        for pair in self.terms.pairs.tolist():
            first, second = own = [self._in_pair(axes[slot]) for slot in pair]
            joint = self._outputs(own) + origin
            joint -= self._outputs([first])[:, None] + self._outputs([second])
            # What a pair does on average over one of its columns belongs to the other alone.
            of_first = joint @ second.shares
            of_second = first.shares @ (joint := joint - of_first[:, None])
            for axis, part in ((first, of_first), (second, of_second)):
                singles[axis.slot] += part[axes[axis.slot].places_in(axis.edges)]
            found.append((own, joint - of_second))
        for slot, values in singles.items():
            base += (mean := float(axes[slot].shares @ values))
            found.append(([axes[slot]], values - mean))
        found.sort(key=lambda each: -float((_shares_of(each[0]) * np.abs(each[1])).sum()))
        tables = dict(self._table(*_merged(*each)) for each in found if each[1].any())
        return Effects(self.output, self.link, base, tables)

    def _axis(self, slot: int) -> _Axis:
        edges = self.terms.edges[slot] if slot < len(self.terms.edges) else None
        return _Axis(slot, edges, self.terms.shares[slot])

    def _in_pair(self, axis: _Axis) -> _Axis:
        return axis if axis.edges is None else axis.with_edges(self.terms.edges_in_pairs(axis.slot))

    def _outputs(self, axes: Sequence[_Axis]) -> Floats:
        """Predict every combination of these cells, in a row that is otherwise empty."""
        layout, shape = self.fitted.schema.layout, [len(axis.shares) for axis in axes]
        n_rows, n_numbers = int(np.prod(shape)), len(layout.number_sources)
        numbers = np.full((n_rows, n_numbers), np.nan, np.float32)
        codes = np.zeros((n_rows, len(layout.n_codes)), np.int32)
        grids = np.meshgrid(*(axis.values for axis in axes), indexing="ij")
        for axis, grid in zip(axes, grids, strict=True):
            if axis.edges is None:
                codes[:, axis.slot - n_numbers] = grid.ravel()
            else:
                numbers[:, axis.slot] = grid.ravel()
        raw = predict_raw(self.fitted.bags, Table(numbers, codes, layout))
        return (self.factor * raw[:, self.number]).reshape(shape)

    def _table(self, axes: list[_Axis], values: Floats) -> tuple[Term, pd.DataFrame]:
        names, labels = zip(*map(self._labelled, axes), strict=True)
        if len(axes) == 1:
            index = pd.Index(labels[0], object, name=names[0])
            table = pd.DataFrame({"share": axes[0].shares, "effect": values}, index)
        else:
            levels = [pd.Index(own, object) for own in labels]
            index = pd.MultiIndex(levels, np.indices(values.shape).reshape(2, -1), names=names)
            table = pd.DataFrame({"effect": values.ravel()}, index)
        table = table.assign(factor=np.exp(table["effect"])) if self.link == "log" else table
        return names[0] if len(axes) == 1 else names, table

    def _labelled(self, axis: _Axis) -> tuple[str, list[pd.Interval | str]]:
        schema = self.fitted.schema
        position = np.r_[schema.layout.number_sources, schema.layout.code_sources][axis.slot]
        column, part = schema.columns[position], axis.slot - schema.slots[position]
        if isinstance(column, CategoryColumn):
            return column.name, [UNSEEN, MISSING, *column.levels]
        assert axis.edges is not None
        edges = axis.edges.astype(str).astype(np.float64)  # 0.7, and not float32's 0.699999988
        if isinstance(column, NumberColumn):
            name = column.name
            if (column.centre, column.scale) != (0, 1):
                edges = np.array([f"{x:.13g}" for x in edges * column.scale + column.centre], float)
        elif isinstance(column, DateColumn):
            since = f"days since {pd.Timestamp(column.centre, unit='s')}".removesuffix(" 00:00:00")
            name = f"{column.name} ({DateColumn.parts[part] if part else since})"
        else:
            name = f"{column.name} ({column.kind} feature {part})"
        return name, [*as_intervals(edges), MISSING]


def _scale_of(
    fitted: Fitted[SparseNODE], output: Hashable
) -> tuple[Hashable, Link, int, float, float]:
    """Return the output, its link, its raw output, and what to multiply that by and then add."""
    task, names = fitted.task, fitted.task.output_names
    if output is None:
        positive = getattr(task, "positive", None)
        if positive is None and task.n_outputs > 1:
            raise InputError(f"Each output has its own effects. Name one of {listing(names)}.")
        output = names[-1 if positive is None else positive]
    if output not in names:
        raise InputError(f"output must be one of {listing(names)}; got {output!r}.")
    number, shifts = names.index(output), task.shifts or [0.0] * task.n_outputs
    if isinstance(task, Classification):
        if task.n_outputs == 1:
            sign = 1 if number else -1
            return output, "logit", 0, sign / fitted.temperature, sign * shifts[0]
        link: Link = "logit" if task.multilabel else "softmax"
        return output, link, number, 1 / fitted.temperature, shifts[number]
    assert isinstance(task, Regression)
    shift, scale = shifts[number], float(task.scale[number])
    if task.has_log_link:
        return output, "log", number, 1.0, shift + float(np.log(scale or np.finfo(float).tiny))
    return output, "identity", number, scale, float(task.centre[number]) + scale * shift


def _shares_of(axes: list[_Axis]) -> Floats:
    return axes[0].shares if len(axes) == 1 else np.outer(axes[0].shares, axes[1].shares)


def _merged(axes: list[_Axis], values: Floats) -> tuple[list[_Axis], Floats]:
    """Join neighbouring bands that have the same effect."""
    axes, noise = list(axes), 1e-9 * np.abs(values).max()
    for number, axis in enumerate(axes):
        if axis.edges is not None:
            steps = np.abs(np.diff(np.moveaxis(values, number, 0)[:-1], axis=0))
            kept = np.flatnonzero((steps > noise).any(axis=tuple(range(1, values.ndim))))
            axes[number] = axis.with_edges(axis.edges[kept])
            cells: Ints = np.r_[kept, len(axis.edges), len(axis.edges) + 1]
            values = values.take(cells, number)
    return axes, values
