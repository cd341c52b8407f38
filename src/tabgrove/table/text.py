"""Free text as a few numbers: what its n-grams say about the target, and their main axes."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.runtime.threads import map_tasks
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.cells import to_level
from tabgrove.table.contacts import are_contacts, without_contacts
from tabgrove.table.encoders import Encoder
from tabgrove.table.frames import RawColumn, as_cells
from tabgrove.table.ngrams import NGrams, rarities_of

FOR_AXES = NGrams(shortest=3, longest=4, with_words=False, bits=13, most_characters=2000)
FOR_SCORES = NGrams(shortest=2, longest=5, with_words=True, bits=20, most_characters=5000)
_EVERY_BUCKET = np.arange(FOR_AXES.n_buckets, dtype=np.int32)
_MOST_AXES = 32
_AXIS_STEP = 2.0**-9  # any axes near these serve as well, and few distinct values compress
_LEARNED_CHARACTERS, _LEARNED_EMBEDDINGS, _CELLS_AT_ONCE = 500_000, 5000, 1024


@dataclass(frozen=True, eq=False)
class Meaning:
    """A pretrained encoder's embeddings, about their mean in the training rows."""

    encoder: Encoder
    centre: Floats  # float32

    def vectors(self, texts: Sequence[str | None]) -> Floats:
        return self.encoder.embed(texts).reshape(-1, len(self.centre)) - self.centre

    def to_state(self) -> State:
        return {"encoder": asdict(self.encoder), "centre": self.centre}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(Encoder.from_state(state["encoder"]), checked(state["centre"], np.float32, None))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The n-grams that a text's scores are made from."""

    with_characters: bool
    buckets: Ints  # int32, rising
    rarities: Floats  # float32, of each

    @cached_property
    def _columns(self) -> Ints:
        columns = np.full(FOR_SCORES.n_buckets, -1, np.int32)
        columns[self.buckets] = np.arange(len(self.buckets))
        return columns

    def vectors(self, texts: Sequence[str | None]) -> sparse.csr_array:
        return ngrams_for_scores(self.with_characters).vectors(texts, self._columns, self.rarities)

    def has(self, words: Sequence[str]) -> Array:
        """Mark the words that three training rows, or people, shared."""
        found = ngrams_for_scores(with_characters=False).vectors(
            words, self._columns, self.rarities
        )
        return np.diff(found.indptr) > 0


@dataclass(frozen=True, eq=False)
class TextScorer:
    """A linear model of the targets, on one column's n-grams and any embeddings."""

    vocabulary: Vocabulary
    weights: Floats  # float32 [n-grams and then dimensions, scores]
    targets: Ints  # the class or target column that each score is about
    n_rows: int  # that it learned from

    def score(self, texts: Sequence[str | None], meaning: Meaning | None = None) -> Floats:
        found, n_grams = self.score_of_ngrams(texts), len(self.vocabulary.buckets)
        if meaning is None:
            return found
        return found + _product(meaning.vectors(texts), self.weights[n_grams:])

    def score_of_ngrams(self, texts: Sequence[str | None]) -> Floats:
        return self.vocabulary.vectors(texts) @ self.weights[: len(self.vocabulary.buckets)]

    def to_state(self) -> State:
        own = {name: getattr(self.vocabulary, name) for name in Vocabulary.__annotations__}
        return vars(self) | {"vocabulary": own}

    @classmethod
    def from_state(cls, state: State, n_dimensions: int) -> Self:
        vocabulary = Vocabulary(**state["vocabulary"])
        require(type(vocabulary.with_characters) is bool, "a text column is wrong")
        scorer = cls(vocabulary, state["weights"], state["targets"], state["n_rows"])
        require_indices(checked(vocabulary.buckets, np.int32, None), FOR_SCORES.n_buckets)
        checked(vocabulary.rarities, np.float32, n_grams := len(vocabulary.buckets))
        checked(
            scorer.weights,
            np.float32,
            n_grams + n_dimensions,
            len(checked(scorer.targets, np.int64, None)),
        )
        require(type(scorer.n_rows) is int, "a text column's rows are wrong")
        return scorer


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Its slots are its axes, and then any scores."""

    name: str
    rarities: Floats  # float32 [buckets]
    axes: Floats  # float32 [buckets, axes]; with a meaning, of the embeddings instead
    scorer: TextScorer | None = None
    skips_contacts: bool = False  # e-mail addresses and phone numbers
    meaning: Meaning | None = None
    kind: ClassVar[str] = "text"

    def __post_init__(self) -> None:
        inputs = _EVERY_BUCKET if self.meaning is None else self.meaning.centre
        is_whole = (
            self.rarities.shape == _EVERY_BUCKET.shape and self.axes.shape[:1] == inputs.shape
        )
        is_whole = is_whole and self.axes.ndim == 2 and self.axes.size > 0
        if not (is_whole and np.isfinite(self.axes.sum() + self.rarities.sum())):
            raise ValueError("a text column's axes are wrong")

    @property
    def width(self) -> int:
        return self.axes.shape[1] + (len(self.scorer.targets) if self.scorer else 0)

    @classmethod
    def learn(cls, name: str, raw: RawColumn) -> Self:
        from sklearn.utils.extmath import randomized_svd

        cells = as_cells(raw)
        texts, repeats = [to_level(cell) for cell in cells.distinct], np.bincount(cells.index)
        size = sum(min(len(text or ""), FOR_AXES.most_characters) for text in texts)
        some = np.flatnonzero(repeats)[:: 1 + size // _LEARNED_CHARACTERS]
        skips = not are_contacts(name, texts)  # such a column is text only if the user says so
        texts = [_without_contacts(texts[i]) if skips else texts[i] for i in some]
        rarities = rarities_of(FOR_AXES.count_texts(texts), len(texts))
        rarities[FOR_AXES.count_texts(texts, repeats[some]) < FEWEST_ROWS] = 0
        vectors = FOR_AXES.vectors(texts, _EVERY_BUCKET, rarities)
        n_axes = int(np.clip(len(texts) // 10, 1, _MOST_AXES))
        axes = randomized_svd(vectors, n_axes, n_iter=2, random_state=0)[2]
        axes = np.round(axes / _AXIS_STEP) * _AXIS_STEP * (rarities > 0)
        return cls(name, rarities, np.ascontiguousarray(axes.T, np.float32), skips_contacts=skips)

    def with_meaning(self, encoder: Encoder, embeddings: Floats) -> Self:
        """Take the main axes of the distinct texts' embeddings, in place of the n-grams'."""
        from sklearn.utils.extmath import randomized_svd

        some = embeddings[:: 1 + len(embeddings) // _LEARNED_EMBEDDINGS]
        meaning = Meaning(encoder, some.mean(axis=0))
        n_axes = int(np.clip(len(some) // 10, 1, _MOST_AXES))
        axes = randomized_svd(some - meaning.centre, n_axes, random_state=0)[2].T
        axes = np.ascontiguousarray(np.round(axes / _AXIS_STEP) * _AXIS_STEP, np.float32)
        return replace(self, rarities=np.zeros_like(self.rarities), axes=axes, meaning=meaning)

    def texts_of(self, raw: RawColumn) -> tuple[list[str | None], Ints]:
        """Return the distinct texts, and each row's position among them."""
        cells = as_cells(raw)
        texts = [to_level(cell) for cell in cells.distinct]
        return list(map(_without_contacts, texts)) if self.skips_contacts else texts, cells.index

    def encode(self, raw: RawColumn) -> Floats:
        def of_some(texts: Sequence[str | None]) -> Floats:
            if self.meaning is None:
                along_axes = FOR_AXES.vectors(texts, _EVERY_BUCKET, self.rarities) @ self.axes
            else:
                along_axes = _product(self.meaning.vectors(texts), self.axes)
            return (
                np.c_[along_axes, self.scorer.score(texts, self.meaning)]
                if self.scorer
                else along_axes
            )

        texts, index = self.texts_of(raw)
        if self.meaning is not None:
            self.meaning.encoder.embed(texts)  # at once and on all cores; the parts then find them
        return numbers_of(texts, of_some)[index]

    def to_state(self) -> State:
        return vars(self) | {
            "scorer": self.scorer and self.scorer.to_state(),
            "meaning": self.meaning and self.meaning.to_state(),
        }

    @classmethod
    def from_state(
        cls,
        name: str,
        rarities: Floats,
        axes: Floats,
        scorer: State | None = None,
        skips_contacts: bool = False,
        meaning: State | None = None,
    ) -> Self:
        meant = None if meaning is None else Meaning.from_state(meaning)
        n_dimensions = 0 if meant is None else len(meant.centre)
        own = None if scorer is None else TextScorer.from_state(scorer, n_dimensions)
        return cls(name, rarities, axes, own, bool(skips_contacts), meant)


def ngrams_for_scores(with_characters: bool) -> NGrams:
    return FOR_SCORES if with_characters else FOR_SCORES._replace(longest=0)


def _product(rows: Floats, weights: Floats) -> Floats:
    return np.asarray(np.einsum("rd,do->ro", rows, weights))  # BLAS would start threads of its own


def _without_contacts(text: str | None) -> str | None:
    """Look a little further than is read, so that no contact is cut in two and missed."""
    return text and without_contacts(text[: 2 * FOR_SCORES.most_characters])


def numbers_of(
    texts: Sequence[str | None], of_some: Callable[[Sequence[str | None]], Floats]
) -> Floats:
    """Apply a function to a few texts at a time. A missing text gets NaN."""
    starts = range(0, max(1, len(texts)), _CELLS_AT_ONCE)
    found = np.concatenate(map_tasks(lambda at: of_some(texts[at : at + _CELLS_AT_ONCE]), starts))
    found[[text is None for text in texts]] = np.nan
    return found
