"""Free text as a few numbers: tf-idf of hashed character n-grams, on its main axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from tabgrove.arrays import Floats
from tabgrove.table.cells import level_key, to_level
from tabgrove.table.frames import RawColumn, as_cells

_BITS, _MOST_AXES = 13, 32
_LENGTHS = (3, 4)
_MOST_CHARACTERS = 2000  # of a cell
_LEARNED_CELLS, _CELLS_AT_ONCE = 10_000, 4096
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class TextColumn:
    name: str
    rarities: Floats  # float32 [buckets]
    axes: Floats  # float32 [buckets, width]
    kind: ClassVar[str] = "text"

    def __post_init__(self) -> None:
        is_whole = self.rarities.shape == self.axes.shape[:1] == (2**_BITS,) and self.axes.ndim == 2
        if not (is_whole and self.axes.size and np.isfinite(self.axes.sum() + self.rarities.sum())):
            raise ValueError("a text column's axes are wrong")

    @property
    def width(self) -> int:
        return self.axes.shape[1]

    @classmethod
    def learn(cls, name: str, raw: RawColumn) -> Self:
        from sklearn.utils.extmath import randomized_svd

        distinct = as_cells(raw).distinct
        counts = _count_ngrams(
            [to_level(cell) for cell in distinct[:: 1 + len(distinct) // _LEARNED_CELLS]]
        )
        in_cells = np.bincount(counts.indices, minlength=2**_BITS)
        rarities = (1 + np.log((1 + counts.shape[0]) / (1 + in_cells))).astype(np.float32)
        n_axes = int(np.clip(counts.shape[0] // 10, 1, _MOST_AXES))
        axes = randomized_svd(_weighted(counts, rarities), n_axes, n_iter=3, random_state=0)[2]
        return cls(name, rarities, np.ascontiguousarray(axes.T, np.float32))

    def encode(self, raw: RawColumn) -> Floats:
        cells = as_cells(raw)
        texts = [to_level(cell) for cell in cells.distinct]
        found = np.empty((len(texts), self.width), np.float32)
        for start in range(0, len(texts), _CELLS_AT_ONCE):
            part = slice(start, start + _CELLS_AT_ONCE)
            found[part] = _weighted(_count_ngrams(texts[part]), self.rarities) @ self.axes
        found[[text is None for text in texts]] = np.nan
        return found[cells.index]


def _count_ngrams(texts: Sequence[str | None]) -> sparse.csr_array:
    """[texts, buckets]. All texts are hashed as one array of code points."""
    padded = [f" {level_key(text[:_MOST_CHARACTERS])} " if text else "" for text in texts]
    points = np.frombuffer("".join(padded).encode("utf-32-le", "surrogatepass"), np.uint32)
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in padded])
    hashes, rows, buckets = np.zeros(len(points), np.uint64), [], []
    for length in range(1, max(_LENGTHS) + 1):
        size = max(0, len(points) - length + 1)
        hashes = (
            hashes[:size] ^ hashes[:size] >> np.uint64(31) ^ points[length - 1 :]
        ) * _MULTIPLIER
        # One character of Chinese or Japanese says about as much as three letters.
        counted = owners[:size] == owners[length - 1 :]
        counted &= (length in _LENGTHS) | (points[:size] >= 0x2E80)
        rows.append(owners[:size][counted])
        buckets.append((hashes[counted] >> np.uint64(64 - _BITS)).astype(np.int32))
    at = np.concatenate(rows), np.concatenate(buckets)
    return sparse.csr_array((np.ones(len(at[0]), np.float32), at), (len(texts), 2**_BITS))


def _weighted(counts: sparse.csr_array, rarities: Floats) -> sparse.csr_array:
    values = np.sqrt(counts.data) * rarities[counts.indices]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    values /= np.sqrt(np.bincount(rows, values**2))[rows].clip(1e-30)
    return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)
