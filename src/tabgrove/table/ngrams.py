"""Texts as tf-idf vectors of hashed n-grams. Saved models rely on these hashes as they are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime.kernels import helper, kernel
from tabgrove.runtime.threads import map_tasks
from tabgrove.table.cells import level_key

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TEXTS_AT_ONCE = 2048
_FIRST_IDEOGRAPH = 0x2E80  # from here on, one character says about as much as a word


class NGrams(NamedTuple):
    """Which n-grams count. Those of words have the second half of the buckets to themselves."""

    shortest: int  # in characters
    longest: int
    with_words: bool
    bits: int
    most_characters: int  # of one text
    with_pairs: bool = True  # of words

    @property
    def n_buckets(self) -> int:
        return 2**self.bits * (1 + self.with_words)

    def vectors(
        self, texts: Sequence[str | None], columns: Ints, rarities: Floats
    ) -> sparse.csr_array:
        """Return a row of length 1 per text. `columns` has each bucket's column, or -1 for none."""

        def of_some(start: int) -> sparse.csr_array:
            return self._few_vectors(texts[start : start + _TEXTS_AT_ONCE], columns, rarities)

        parts = map_tasks(of_some, range(0, max(1, len(texts)), _TEXTS_AT_ONCE))
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr")

    def _few_vectors(
        self, texts: Sequence[str | None], columns: Ints, rarities: Floats
    ) -> sparse.csr_array:
        padded = [f" {level_key(text[: self.most_characters])} " if text else "" for text in texts]
        points = np.frombuffer("".join(padded).encode("utf-32-le", "surrogatepass"), np.uint32)
        starts = np.cumsum([0, *map(len, padded)])
        found = _vectors(self, points, starts, columns, rarities)
        return sparse.csr_array(found, (len(texts), len(rarities)))

    def count_texts(self, texts: Sequence[str | None], repeats: Ints | None = None) -> Ints:
        """Return the number of these texts that each bucket occurs in, with any `repeats`."""
        found = self._in_every_bucket(texts)
        weights = None if repeats is None else repeats.repeat(np.diff(found.indptr))
        return np.bincount(found.indices, weights, self.n_buckets).astype(np.int64)

    def count_groups(self, texts: Sequence[str | None], groups: Ints) -> Ints:
        """Return the number of groups of these texts that each bucket occurs in."""
        members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        return np.bincount(
            (members @ self._in_every_bucket(texts)).indices, minlength=self.n_buckets
        )

    def _in_every_bucket(self, texts: Sequence[str | None]) -> sparse.csr_array:
        every_bucket = np.arange(self.n_buckets, dtype=np.int32)
        return self.vectors(texts, every_bucket, np.ones(self.n_buckets, np.float32))


def rarities_of(in_texts: Ints, n_texts: int) -> Floats:
    return (1 + np.log((1 + n_texts) / (1 + in_texts))).astype(np.float32)


@kernel
def _vectors(
    ngrams: NGrams, points: Ints, starts: Ints, columns: Ints, rarities: Floats
) -> tuple[Floats, Ints, Ints]:
    per_point = ngrams.longest + 2
    buckets = np.empty(
        per_point * max(1, np.diff(starts).max() if len(starts) > 1 else 1), np.int32
    )
    indices = np.empty(per_point * len(points), np.int32)
    values, counts = np.empty(len(indices), np.float32), np.zeros(len(rarities), np.float32)
    ends, size = np.zeros(len(starts), np.int32), 0
    for text in range(len(starts) - 1):
        own = points[starts[text] : starts[text + 1]]
        n_found = _hash_characters(ngrams, own, buckets)
        if ngrams.with_words:
            n_found += _hash_words(ngrams, own, buckets[n_found:])
        for i in range(n_found):
            column = columns[buckets[i]]
            if column >= 0:
                indices[size] = column
                size += counts[column] == 0
                counts[column] += 1
        squares = 1e-60
        for entry in range(ends[text], size):
            values[entry] = np.sqrt(counts[indices[entry]]) * rarities[indices[entry]]
            squares += values[entry] * values[entry]
            counts[indices[entry]] = 0
        for entry in range(ends[text], size):
            values[entry] /= np.sqrt(squares)
        ends[text + 1] = size
    return values[:size].copy(), indices[:size].copy(), ends


@helper
def _hash_characters(ngrams: NGrams, points: Ints, buckets: Ints) -> int:
    n_found = 0
    for first in range(len(points)):
        state = np.uint64(0)
        for length in range(1, min(ngrams.longest, len(points) - first) + 1):
            state = _mixed(state, np.uint64(points[first + length - 1]))
            if length >= ngrams.shortest or points[first] >= _FIRST_IDEOGRAPH:
                buckets[n_found] = state >> np.uint64(64 - ngrams.bits)
                n_found += 1
    return n_found


@helper
def _hash_words(ngrams: NGrams, points: Ints, buckets: Ints) -> int:
    n_found, word, before, empty = 0, np.uint64(0), np.uint64(0), np.uint64(0)
    for at in range(len(points) - 1):  # the last is a space
        point, following = points[at], points[at + 1]
        if not (_is_letter(point) or point >= _FIRST_IDEOGRAPH):
            continue
        word = _mixed(word, np.uint64(point))
        if point >= _FIRST_IDEOGRAPH or not _is_letter(following):
            bits = ngrams.bits
            for place, state in enumerate((word, _mixed(before + np.uint64(1), word))):
                buckets[n_found + place] = np.int64(state >> np.uint64(64 - bits)) + (1 << bits)
            n_found += 1 + ngrams.with_pairs
            word, before = empty, word
    return n_found


@helper
def _is_letter(point: int) -> bool:
    """Roughly so, for text in lower case. Digits count too."""
    return 0x30 <= point <= 0x39 or 0x61 <= point <= 0x7A or 0xC0 <= point < 0x2000


@helper
def _mixed(state: np.uint64, value: np.uint64) -> np.uint64:
    return (state ^ state >> np.uint64(31) ^ value) * _MULTIPLIER
