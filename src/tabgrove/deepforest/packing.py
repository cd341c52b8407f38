"""Trees in few bytes. In breadth-first order, no link needs to say where it leads.

The links are the roots, and then each split's two children. The n-th link to a split leads to the
n-th split, and the n-th link to a leaf with values leads to the n-th line of values.
"""

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.deepforest.instances import MOST_FEATURES
from tabgrove.storage.state import State, checked, require, require_indices

_TO_SPLIT, _TO_VALUES, _TO_FIRST_CLASS = range(3)


def packed_trees(roots: Ints, splits: Ints, values: Floats, n_pure: int) -> State:
    """Pack the trees under these roots. `growing.Trees` describes the arrays."""
    depths = [roots]
    while len(inner := depths[-1][depths[-1] >= 0]):
        depths.append(splits[inner, 1:].ravel())
    links = np.concatenate(depths)
    questions, has_values = splits[links[links >= 0], 0], ~links >= n_pure
    kinds = np.select([links >= 0, has_values], [_TO_SPLIT, _TO_VALUES], _TO_FIRST_CLASS + ~links)
    return {
        "links": kinds.astype(np.int32),
        "features": questions >> 8,
        "bins": (questions & 255).astype(np.uint8),
        "values": values[~links[has_values] - n_pure],
    }


def unpacked_trees(packed: State, n_pure: int) -> State:
    """Return the roots, splits and values. Their links are still to be checked."""
    kinds, features = (checked(packed[name], np.int32, None) for name in ("links", "features"))
    bins, values = checked(packed["bins"], np.uint8, len(features)), packed["values"]
    require_indices(kinds, _TO_FIRST_CLASS + n_pure)
    require_indices(features, MOST_FEATURES)
    require((n_trees := len(kinds) - 2 * len(features)) > 0, "a forest has no trees")
    counts = np.bincount(kinds, minlength=_TO_FIRST_CLASS)[:_TO_FIRST_CLASS].tolist()
    require(counts == [len(features), len(values)], "a tree is broken")
    links = ~(kinds - _TO_FIRST_CLASS)
    links[kinds == _TO_SPLIT] = np.arange(len(features))
    links[kinds == _TO_VALUES] = ~(n_pure + np.arange(len(values)))
    splits = np.column_stack([features << 8 | bins, links[n_trees:].reshape(-1, 2)])
    return {"roots": links[:n_trees].copy(), "splits": splits, "values": values}
