"""How well probabilities put one class first, and what each threshold would then flag."""

from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats, Ints

_CELLS_AT_ONCE = 2_000_000
_FINE_RUNGS, _EVEN_RUNGS = 200, 50


class Order(NamedTuple):
    """Rows from the likeliest on. Those with equal probabilities are flagged together."""

    rows: Ints
    ends: Ints  # the last place of each run of equal probabilities
    chances: Floats  # of each run
    is_hit: Array  # of each place

    @classmethod
    def of(cls, chances: Floats, is_hit: Array) -> "Order":
        rows = np.argsort(-chances, kind="stable")
        ends = np.flatnonzero(np.diff(chances[rows], append=-np.inf))
        return cls(rows, ends, chances[rows[ends]], is_hit[rows])

    def scores(self, weight: Floats, buckets: Ints, times: Floats) -> dict[str, Floats]:
        """Return a score for each line of `times`, which says how often each bucket was drawn."""
        weight, buckets, found = weight[self.rows], buckets[self.rows], []
        for some in np.array_split(times, 1 + len(times) * len(weight) // _CELLS_AT_ONCE):
            flagged, hits = self._running(some[:, buckets] * weight)
            gained, misses = np.diff(hits, prepend=0), flagged - hits
            precision = hits / np.maximum(flagged, np.finfo(float).tiny)
            passed = misses[:, -1:] - misses + np.diff(misses, prepend=0) / 2
            sums = (gained * precision).sum(axis=1), (gained * passed).sum(axis=1) / misses[:, -1]
            found.append(np.array(sums) / hits[:, -1])
        return dict(zip(("average_precision", "roc_auc"), np.hstack(found), strict=True))

    def ladder(self, weight: Floats, fewest_rows: int = 1) -> Floats:
        """Return [3, rungs]: falling thresholds, and the shares that are flagged, and rightly so.

        The rungs are closest where few rows are flagged. The last one flags them all. Each adds
        `fewest_rows` or more, so that it need not show one row's class.
        """
        n_rows, shares = len(self.rows), weight[self.rows] / weight.sum(dtype=np.float64)
        fine = np.geomspace(min(fewest_rows, n_rows), n_rows, _FINE_RUNGS)
        counts = np.r_[fine, np.linspace(fine[0], n_rows, _EVEN_RUNGS)].round()
        after = np.searchsorted(self.ends + 1, counts)
        runs = np.union1d(after, np.maximum(after - 1, 0)[self.ends[after] + 1 > counts])
        kept = [runs[-1]]
        for run in runs[::-1]:
            if fewest_rows <= self.ends[run] + 1 <= self.ends[kept[-1]] + 1 - fewest_rows:
                kept.append(run)
        cuts = np.r_[(self.chances[:-1] + self.chances[1:]) / 2, 0]
        return np.array([cuts, *self._running(shares)])[:, kept[::-1]]

    def _running(self, weight: Floats) -> tuple[Floats, Floats]:
        flagged, hits = np.cumsum(weight, -1), np.cumsum(weight * self.is_hit, -1)
        return flagged[..., self.ends], hits[..., self.ends]
