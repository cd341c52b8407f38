"""The terms of an additive NODE, which all of its bags share: the bands, and the pairs.

A slot here is a number's, or a category's counted on from those. Its cells are a number's bands and
then "missing", or a category's codes.
"""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.inputs.bands import band_edges
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.anonymity import pooled_values
from tabgrove.targets.samples import MOST_DRAWN_FROM, Sample

_BANDS_IN_A_PAIR = 64


@dataclass(frozen=True)
class Terms:
    edges: list[Floats]  # by number slot, float32: the upper end of each band but the last
    shares: list[Floats]  # by slot: of the training rows' weight, in each cell
    pairs: Ints  # [pairs, 2], of slots

    @classmethod
    def without_pairs(cls, sample: Sample, n_bands: int) -> Self:
        sample = sample.thinned(MOST_DRAWN_FROM)
        table, weight = sample.table, sample.weight / sample.weight.sum(dtype=np.float64)
        edges, shares = list[Floats](), list[Array]()
        for slot in range(table.numbers.shape[1]):
            values = table.numbers[sample.rows, slot]
            pooled = np.repeat(*pooled_values(values[~np.isnan(values)]))
            edges.append(own := band_edges(pooled, n_bands))
            cells = np.where(np.isnan(values), len(own) + 1, np.searchsorted(own, values))
            shares.append(np.bincount(cells, weight, len(own) + 2))
        for slot, n_codes in enumerate(table.layout.n_codes):
            shares.append(np.bincount(table.codes[sample.rows, slot], weight, n_codes))
        return cls(edges, shares, np.empty((0, 2), np.int64))

    def edges_in_pairs(self, slot: int) -> Floats:
        """Return fewer of a number's edges, as a pair's table has the square of them."""
        step = -(-(len(self.edges[slot]) + 1) // _BANDS_IN_A_PAIR)
        return self.edges[slot][step - 1 :: step]

    def to_state(self) -> State:
        return {"terms": asdict(self)}

    @classmethod
    def from_state(cls, state: State) -> Self | None:
        if "terms" not in state:
            return None
        terms = cls(**state["terms"])
        require_indices(checked(terms.pairs, np.int64, None, 2), len(terms.shares))
        require(len(terms.edges) <= len(terms.shares), "a term is absent")
        for edges, shares in zip(terms.edges, terms.shares, strict=False):
            checked(shares, np.float64, len(checked(edges, np.float32, None)) + 2)
        return terms
