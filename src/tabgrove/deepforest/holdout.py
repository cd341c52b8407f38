"""Which rows each tree draws and which it leaves out, as a function of seeds alone.

Nothing is stored, so held-out class vectors are a replay. A unit is a row, with all its windows,
or a group of rows: it is drawn or left out whole.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from tabgrove.arrays import Array, Ints
from tabgrove.runtime.kernels import helper, kernel

U = np.uint64
# A Poisson(1) count per unit is the bootstrap without a dependence between units.
_SHARES: dict[str, Any] = {
    "bootstrap": np.cumsum(np.exp(-1) / np.cumprod([1, 1, 2, 3, 4, 5, 6, 7])),
    "most": [0.15, *[1] * 7],
    "all": [0, *[1] * 7],
}
# A unit's count is the number of these bounds that its 32 random bits pass.
_BOUNDS = {k: (np.array(v) * (2**32 - 1)).astype(np.uint32) for k, v in _SHARES.items()}
Draw = Literal["bootstrap", "most", "all"]
DRAWS = tuple(_BOUNDS)


@dataclass(frozen=True)
class Holdout:
    units: Ints  # [rows], numbered so that `units % n_folds` are stratified folds
    n_units: int
    n_folds: int  # 0 leaves out what a tree does not draw

    @classmethod
    def plan(
        cls, n_rows: int, strata: Ints | None, groups: Ints | None, n_folds: int | None, seed: int
    ) -> Self:
        rng = np.random.default_rng(seed)
        if groups is not None:
            numbers = np.unique(groups, return_inverse=True)[1]
            units = rng.permutation(numbers.max() + 1)[numbers]
        else:
            units = rng.permutation(n_rows)
            if strata is not None:
                units[np.lexsort((units, strata))] = np.arange(n_rows)
        n_units = int(units.max()) + 1
        return cls(units, n_units, min(n_folds or 0, n_units) if n_units > 1 else 0)

    def counts(self, seeds: Array, trees: range, rows: slice, draw: Draw) -> Array:
        """[trees, rows]: how often each tree draws each row. Tree t omits fold t % n_folds."""
        units = self.units[rows]
        counts = np.empty((len(trees), len(units)), np.uint8)
        _draw(seeds, trees.start, units, self.n_units, self.n_folds, _BOUNDS[draw], counts)
        return counts

    def left_out(self, seeds: Array, rows: slice, draw: Draw) -> Array:
        """[trees, rows]: whether the tree may describe the row."""
        return self.counts(seeds, range(len(seeds)), rows, "all" if self.n_folds else draw) == 0


def tree_seeds(seed: int, n_trees: int) -> Array:
    return np.random.default_rng(seed).integers(0, 2**64, n_trees, np.uint64)


@kernel
def _draw(
    seeds: Array,
    first_tree: int,
    units: Ints,
    n_units: int,
    n_folds: int,
    bounds: Array,
    counts: Array,
) -> None:
    for tree in range(first_tree, first_tree + len(counts)):
        own, seed = counts[tree - first_tree], seeds[tree]
        certain = np.int64(seed % U(n_units))  # so that no tree is left without rows
        if n_folds and certain % n_folds == tree % n_folds:
            certain = abs(certain - 1)
        for row in range(len(units)):
            chance, count = _hash(np.uint32(seed >> U(32)), np.uint32(units[row])), 0
            for k in range(8):
                count += chance | 1 > bounds[k]
            own[row] = max(count, int(units[row] == certain))
        for row in range(len(units) if n_folds else 0):
            own[row] *= np.uint32(units[row]) % np.uint32(n_folds) != tree % n_folds


@helper
def _hash(seed: np.uint32, unit: np.uint32) -> np.uint32:
    """MurmurHash3's finaliser. 32 bits, so that it vectorises."""
    bits = np.uint32(seed ^ np.uint32(unit * np.uint32(0x9E3779B9)))
    bits = np.uint32((bits ^ bits >> np.uint32(16)) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ bits >> np.uint32(13)) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ bits >> np.uint32(16))
