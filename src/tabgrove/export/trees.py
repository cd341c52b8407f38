"""Hard trees on binned features, as ONNX's operator for them."""

import numpy as np

from tabgrove.arrays import Ints
from tabgrove.errors import InputError
from tabgrove.export.graph import ML, Value

_BRANCH_IF_LESS = 1
_EXACT_IN_FLOAT32 = 2**24


def leaf_numbers(roots: Ints, splits: Ints, features: Value) -> Value:
    """Find the line of each row's leaf in a table of values, [rows, trees].

    A split is `256 * feature + lowest bin of the high side`, and its low and high child. A child or
    a root is the number of a split, or `~line` for a leaf.
    """
    if ~min(roots.min(), splits.min(initial=0)) >= _EXACT_IN_FLOAT32:
        raise InputError("The trees have too many leaves for ONNX. Lower n_trees.")
    is_bare = roots < 0  # such a tree gets a split that decides nothing
    stubs = np.c_[0 * roots, roots, roots][is_bare]
    roots = np.where(is_bare, len(splits) + np.cumsum(is_bare) - 1, roots)
    splits = np.r_[splits, stubs]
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
