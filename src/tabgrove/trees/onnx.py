"""The boosted trees as an ONNX graph."""

import numpy as np

from tabgrove.arrays import Ints
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.export.trees import leaf_numbers
from tabgrove.trees.model import TreesModel
from tabgrove.trees.routing import NO_SPLIT, Trees


def raw_outputs(model: TreesModel, rows: RowValues) -> Value:
    bins = rows.numbers.graph.join(model.binner.to_onnx(model.encoder.to_onnx(rows)))
    values = model.trees.leaves.swapaxes(1, 2).reshape(-1, len(model.bias))
    return leaf_numbers(*_linked(model.trees), bins).look_up(values).reduce("Sum", 1) + model.bias


def _linked(trees: Trees) -> tuple[Ints, Ints]:
    """Return the roots and splits that `leaf_numbers` takes. Each tree is built from its end."""
    (n_trees, _, n_leaves), is_used = (trees.leaves.shape, trees.cuts < NO_SPLIT)
    numbers = np.cumsum(is_used).reshape(is_used.shape) - 1
    splits = np.zeros((np.count_nonzero(is_used), 3), np.int64)
    below = ~np.arange(n_trees * n_leaves).reshape(n_trees, n_leaves)  # what each leaf has become
    for split in reversed(range(n_leaves - 1)):
        own = np.flatnonzero(is_used[:, split])
        parents, cuts = trees.parents[own, split], trees.cuts[own, split].astype(np.int64)
        questions = trees.features[own, split] * 256 + cuts + 1
        splits[numbers[own, split]] = np.c_[questions, below[own, parents], below[own, split + 1]]
        below[own, parents] = numbers[own, split]
    return below[:, 0], splits
