"""A cascade as an ONNX graph. Sums keep the kernels' order, as one bit can decide a later bin."""

import numpy as np

from tabgrove.arrays import Ints
from tabgrove.deepforest.cascade import Cascade
from tabgrove.deepforest.encoding import TableEncoder
from tabgrove.deepforest.forest import Forest
from tabgrove.errors import InputError
from tabgrove.export.columns import RowValues, search
from tabgrove.export.graph import ML, Value
from tabgrove.inputs.bins import Binner

_BRANCH_IF_LESS = 1
_EXACT_IN_FLOAT32 = 2**24


def raw_outputs(model: Cascade, rows: RowValues) -> Value:
    graph, encoder = rows.numbers.graph, model.encoder
    assert isinstance(encoder, TableEncoder)
    assert isinstance(encoder.numbers, Binner)
    scores = [
        codes.look_up(each)
        for codes, each in zip(rows.codes, encoder.scores, strict=True)
        if each.size
    ]
    grain = _bins(graph.join([*scores, rows.zeros]), encoder.categories) + _bins(
        rows.numbers, encoder.numbers
    )
    result, vectors, is_done = rows.zeros, list[Value](), None
    for level in model.levels:
        before = [] if level.binner is None else _bins(graph.join(vectors), level.binner)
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


def _bins(values: Value, binner: Binner) -> list[Value]:
    if not len(binner):
        return []
    cuts = np.full((len(binner), 256), np.inf, np.float32)
    for own, start, stop in zip(cuts, binner.starts, binner.starts[1:], strict=False):
        own[: stop - start] = binner.cuts[start:stop]
    x = values.take(binner.columns)
    found = (search(x, cuts, or_equal=True) % 256).to(np.float32)
    return [found.unless(x.is_nan(), binner.missing_bins)]


def _forest(forest: Forest, features: Value) -> Value:
    values = np.concatenate(
        [np.eye(len(forest.prior), dtype=np.float32)[: forest.n_pure], forest.values]
    )
    if len(values) > _EXACT_IN_FLOAT32:
        raise InputError("A forest has too many leaves for ONNX. Lower n_trees.")
    leaves, n_trees = _leaf_numbers(forest, features).look_up(values), len(forest.roots)
    if forest.quantile is not None:
        width, ranks = len(forest.prior), (np.array(forest.quantile) * n_trees).astype(int)
        ordered = leaves.sorted(n_trees, 1, falling=False).reshape(n_trees * width)
        return ordered.take(ranks * width + np.arange(width))
    return leaves.cumsum(1).take(-1) / n_trees


def _leaf_numbers(forest: Forest, features: Value) -> Value:
    """Find the line of each row's leaf in the table of values, [rows, trees]."""
    is_bare = forest.roots < 0  # such a tree gets a split that decides nothing
    stubs = np.c_[0 * forest.roots, forest.roots, forest.roots][is_bare]
    splits = np.r_[forest.splits, stubs]
    roots = np.where(is_bare, len(forest.splits) + np.cumsum(is_bare) - 1, forest.roots)
    owners, nodes, trees = np.zeros(len(splits), np.int64), roots, np.arange(len(roots))
    while len(nodes):
        owners[nodes] = trees
        nodes, trees = splits[nodes, 1:].ravel(), trees.repeat(2)
        nodes, trees = nodes[nodes >= 0], trees[nodes >= 0]
    children = splits[:, 1:]
    is_leaf = children < 0
    leaves = _apart_from_siblings(np.cumsum(is_leaf).reshape(-1, 2) - 1, children)
    numbers, order = np.where(is_leaf, leaves, children), np.argsort(leaves[is_leaf])
    return features(
        "TreeEnsemble", domain=ML, n_targets=len(roots), tree_roots=roots.tolist(),
        nodes_featureids=(splits[:, 0] >> 8).tolist(),
        nodes_splits=(splits[:, 0] & 255).astype(np.float32),
        nodes_modes=np.full(len(splits), _BRANCH_IF_LESS, np.uint8),
        nodes_truenodeids=numbers[:, 0].tolist(), nodes_trueleafs=(1 * is_leaf[:, 0]).tolist(),
        nodes_falsenodeids=numbers[:, 1].tolist(), nodes_falseleafs=(1 * is_leaf[:, 1]).tolist(),
        leaf_targetids=owners[np.nonzero(is_leaf)[0]][order].tolist(),
        leaf_weights=(~children[is_leaf])[order].astype(np.float32),
    ).to(np.int64)  # fmt: skip


def _apart_from_siblings(leaves: Ints, children: Ints) -> Ints:
    """Give no leaf the number of the branch beside it.

    onnxruntime before 1.24 takes a root for a leaf if its two children have the same number.
    """
    n_leaves = np.count_nonzero(is_leaf := children < 0)
    owners = np.argwhere(is_leaf)
    for node, side in np.argwhere(is_leaf & (leaves == children[:, ::-1])):
        for step in range(1, n_leaves):
            other, other_side = owners[(leaves[node, side] + step) % n_leaves]
            own, theirs = leaves[node, side], leaves[other, other_side]
            if own != children[other, 1 - other_side] and theirs != children[node, 1 - side]:
                leaves[node, side], leaves[other, other_side] = theirs, own
                break
    return leaves
