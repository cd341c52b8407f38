"""A cascade as an ONNX graph. Sums keep the kernels' order, as one bit can decide a later bin."""

import numpy as np

from tabgrove.deepforest.cascade import Cascade
from tabgrove.deepforest.encoding import TableEncoder
from tabgrove.deepforest.forest import Forest
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.export.trees import leaf_numbers
from tabgrove.inputs.bins import Binner


def raw_outputs(model: Cascade, rows: RowValues) -> Value:
    graph, encoder = rows.numbers.graph, model.encoder
    assert isinstance(encoder, TableEncoder)
    assert isinstance(encoder.numbers, Binner)
    scores = [
        codes.look_up(each)
        for codes, each in zip(rows.codes, encoder.scores, strict=True)
        if each.size
    ]
    grain = encoder.categories.to_onnx(graph.join([*scores, rows.zeros]))
    grain += encoder.numbers.to_onnx(rows.numbers)
    result, vectors, is_done = rows.zeros, list[Value](), None
    for level in model.levels:
        before = [] if level.binner is None else level.binner.to_onnx(graph.join(vectors))
        features = graph.join([*before, *grain, rows.zeros])
        vectors = [_forest(each, features) for each in level.learners if isinstance(each, Forest)]
        vectors = [each + result for each in vectors] if level.corrects else vectors
        weighted = [each * weight for each, weight in zip(vectors, level.weights, strict=True)]
        if level.screen is not None:
            is_sure = result.reduce("Max", 1, keep=True) >= level.screen
            is_done = is_sure if is_done is None else is_done("Or", is_sure)
        found = sum(weighted[1:], weighted[0])
        result = found if is_done is None else found.unless(is_done, result)
    if model.link == "log":
        return (result.at_least(0) + model.floor)("Log")
    if model.link == "logit":
        of_true = result.part(-model.n_outputs, None).clip(0, 1)
        return ((of_true + model.floor) / (1 - of_true + model.floor))("Log")
    return result


def _forest(forest: Forest, features: Value) -> Value:
    values = np.concatenate(
        [np.eye(len(forest.prior), dtype=np.float32)[: forest.n_pure], forest.values]
    )
    leaves, n_trees = (
        leaf_numbers(forest.roots, forest.splits, features).look_up(values),
        len(forest.roots),
    )
    if forest.quantile is not None:
        width, ranks = len(forest.prior), (np.array(forest.quantile) * n_trees).astype(int)
        ordered = leaves.sorted(n_trees, 1, falling=False).reshape(n_trees * width)
        return ordered.take(ranks * width + np.arange(width))
    return leaves.cumsum(1).take(-1) / n_trees
