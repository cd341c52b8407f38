"""A fair sample of rows that come in parts."""

from dataclasses import replace

import numpy as np

from tabgrove.table.table import Table

_MOST_CELLS, _MOST_ROWS, _FEWEST_ROWS = 4_000_000, 20_000, 500


class Reservoir:
    """It keeps nothing of a sparse table."""

    def __init__(self) -> None:
        self.table: Table | None = None
        self.n_rows = 0  # of all the parts
        self._lots, self._rng = np.empty(0), np.random.default_rng(0)

    def add(self, part: Table) -> None:
        """Each row draws a lot, and those with the lowest stay."""
        self.n_rows += len(part)
        if part.layout.sparse:
            return
        most = int(np.clip(_MOST_CELLS // (1 + part.numbers.shape[1]), _FEWEST_ROWS, _MOST_ROWS))
        lots = self._rng.random(len(part))
        rows = np.flatnonzero(lots < (self._lots.max() if len(self._lots) == most else 1))
        part, lots = part.take(rows), lots[rows]
        if (old := self.table) is not None:
            part = replace(
                part, numbers=np.r_[old.numbers, part.numbers], codes=np.r_[old.codes, part.codes]
            )
            lots = np.r_[self._lots, lots]
        kept = np.argsort(lots)[:most]
        self.table, self._lots = part.take(kept), lots[kept]
