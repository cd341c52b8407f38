"""A trained NODE's selectors and trees, in the user's own columns and units."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tabgrove.errors import InputError
from tabgrove.inputs.cross_means import CrossInputs
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.inputs.formulas import FormulaInputs
from tabgrove.inputs.subsets import SubsetInputs
from tabgrove.model.fitted import Fitted
from tabgrove.node.sparse import SparseLayer, SparseNODE
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.columns import NumberColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.schema import Schema
from tabgrove.table.showing import show_cell
from tabgrove.table.table import FIRST_LEVEL_CODE

EARLIER = "(earlier layers)"
_MOST_LEVELS_SHOWN = 3


class TreeRules(NamedTuple):
    """A question is soft, and may mix columns. Its words are those of its main one alone."""

    questions: pd.DataFrame  # per level: the question, and its main input's share of the weight
    leaves: pd.DataFrame  # per leaf: "yes" or "no" to each question, and its raw outputs


def selectors(model: SparseNODE, schema: Schema) -> pd.DataFrame:
    n_columns, frames = len(schema.columns), {}
    for number, layer in enumerate(model.layers):
        sources = np.full(layer.n_inputs, n_columns)
        sources[: model.encoder.n_inputs] = model.encoder.sources(schema.layout)
        weights = np.zeros((len(layer.thresholds), n_columns + 1))
        np.add.at(weights, (layer.owners, sources[layer.columns]), np.abs(layer.weights))
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
        n_trees = len(layer.leaves)
        index = pd.MultiIndex.from_product([range(n_trees), range(len(weights) // n_trees)])
        frames[number] = pd.DataFrame(weights, index, [*schema.names, EARLIER])
    found = pd.concat(frames, names=["layer", "tree", "level"])
    return found if len(frames) > 1 else found.iloc[:, :-1]


def tree_rules(model: SparseNODE, fitted: Fitted[SparseNODE], layer: int, tree: int) -> TreeRules:
    if not 0 <= layer < len(model.layers):
        raise InputError(f"layer must be from 0 to {len(model.layers) - 1}; got {layer!r}.")
    own = model.layers[layer]
    if not 0 <= tree < len(own.leaves):
        raise InputError(f"tree must be from 0 to {len(own.leaves) - 1}; got {tree!r}.")
    depth = len(own.thresholds) // len(own.leaves)
    asked = [_question(own, tree * depth + i, model.encoder, fitted.schema) for i in range(depth)]
    bits = np.arange(2**depth)[:, None] >> np.arange(depth) & 1
    says_yes = bits == [is_upright for _, _, is_upright in asked]
    leaves = pd.DataFrame(np.where(says_yes, "yes", "no")).add_prefix("question ")
    outputs = model.scale * own.leaves[tree, :, : len(model.bias)]
    leaves[[str(name) for name in fitted.task.output_names[-outputs.shape[1] :]]] = outputs
    questions = pd.DataFrame([each[:2] for each in asked], columns=["question", "weight"])
    return TreeRules(questions.rename_axis("level"), leaves.rename_axis("leaf"))


def _question(
    layer: SparseLayer, selector: int, encoder: InputEncoder, schema: Schema
) -> tuple[str, float, bool]:
    """Its words, its main input's share, and whether "yes" opens the gate."""
    span = slice(*layer.offsets[selector : selector + 2])
    columns, weights = layer.columns[span], layer.weights[span]
    if len(weights) == 0:
        return "always", 0.0, bool(layer.thresholds[selector] < 0)
    main = np.abs(weights).argmax()
    words = _above(int(columns[main]), layer.thresholds[selector] / weights[main], encoder, schema)
    return words, float(np.abs(weights[main]) / np.abs(weights).sum()), bool(weights[main] > 0)


def _above(position: int, cut: float, encoder: InputEncoder, schema: Schema) -> str:
    """What it means for that input to lie above the cut."""
    if position >= encoder.n_inputs:
        return f"output {position - encoder.n_inputs} of {EARLIER} > {cut:.3g}"
    first, inputs = next((at, x) for at, x in reversed(encoder.parts) if at <= position)
    if isinstance(inputs, CrossInputs):
        names = " and ".join(
            schema.names[i] for i in schema.layout.code_sources[inputs.cross.slots]
        )
        return (
            f"{names} ({'mean target' if position > first else 'count'}, standardised) > {cut:.3g}"
        )
    if isinstance(inputs, SubsetInputs):
        kind = "mean target" if position > first else "count"
        return f"{inputs.names(schema)[0]} ({kind}, standardised) > {cut:.3g}"
    if isinstance(inputs, FormulaInputs):
        name, curve = inputs.names(schema)[position - first], position - first
        if curve >= len(inputs.results.slots):
            return f"{name} is missing"
        return f"{name} > {float(inputs.results.unscaled(curve, cut)):.4g}"
    source = int(encoder.sources(schema.layout)[position])
    column = schema.columns[source]
    if position < len(encoder.numbers.slots):
        if len(encoder.numbers.heights):
            cut = float(encoder.numbers.unscaled(position, cut))
        part = int(encoder.numbers.slots[position]) - schema.slots[source]
        if isinstance(column, NumberColumn):
            return f"{column.name} > {show_cell(cut * column.scale + column.centre)}"
        if isinstance(column, DateColumn) and part == 0:
            return (
                f"{column.name} after {pd.Timestamp(column.centre + cut * 86_400, unit='s').date()}"
            )
        name = (
            DateColumn.parts[part]
            if isinstance(column, DateColumn)
            else f"{column.kind} feature {part}"
        )
        return f"{column.name} ({name}) > {cut:.3g}"
    if inputs is encoder.numbers or not isinstance(column, CategoryColumn) or not inputs.width:
        return f"{column.name} is missing"
    slot = schema.slots[source]
    at = position - first - encoder.categories.widths[:slot].sum()
    values = encoder.categories.table_of(slot, schema.layout)[FIRST_LEVEL_CODE:, at]
    above = [level for level, value in zip(column.levels, values, strict=False) if value > cut]
    more = f" or {len(above) - _MOST_LEVELS_SHOWN} more" * (len(above) > _MOST_LEVELS_SHOWN)
    return f"{column.name} is {', '.join(above[:_MOST_LEVELS_SHOWN]) or 'missing'}{more}"
