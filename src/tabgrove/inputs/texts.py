"""A linear model on each text column's n-grams, whose scores every family gets as numbers.

A training row's scores come from models that never saw it, or a family would trust them too much.
Over time they come from earlier rows alone, as those of a new row will.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.inputs.sparse_regression import FOLDS, FoldedRegression
from tabgrove.inputs.target_means import main_targets, target_columns
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.frames import Frame
from tabgrove.table.ngrams import NGrams, rarities_of
from tabgrove.table.schema import Schema
from tabgrove.table.table import Table
from tabgrove.table.text import (
    FOR_SCORES,
    TextColumn,
    TextScorer,
    Vocabulary,
    ngrams_for_scores,
    numbers_of,
)
from tabgrove.targets.samples import Sample
from tabgrove.targets.splits import CrossFolds
from tabgrove.targets.tasks import Task

_MOST_SCORES, _MOST_NGRAMS, _MOST_WEIGHTS = 16, 150_000, 600_000
_WORD_EMPHASIS = 2.5  # or the far more numerous character n-grams would drown them
_MOST_ENTRIES, _SECONDS_FOR_MOST = 16e6, 32  # of all text columns' vectors together
_ENTRIES_PER_CHARACTER = {True: 3.5, False: 0.35}  # with character n-grams, and without
_SHARES_OF_MEANING = (0.1, 0.4, 0.8)
_WORTH_PAIRS = 1.01  # the error that single words may have, as they leave time for more rows
_MOST_CHECKED, _DEVIATIONS = 20_000, 1  # rows, and by how much a score must beat chance on them
_WITHOUT_WORDS = re.compile(r"[\u0e00-\u109f\u1780-\u17ff]")  # scripts such as Thai have no spaces


class _Trial(NamedTuple):
    error: float
    penalty: float
    ngrams: NGrams  # that the vocabulary was chosen from
    vocabulary: Vocabulary
    model: FoldedRegression


def with_text_scores(
    schema: Schema, frame: Frame, task: Task, sample: Sample, seconds: float, *, is_new: bool
) -> tuple[Schema, Table]:
    """Return the schema and table with scores. `seconds` is the time for the whole fit.

    Unless the schema `is_new` it keeps its models. But these rows may be those that a model learned
    from, if they are about as many, and so they are then scored afresh.
    """
    columns, numbers = list(schema.columns), sample.table.numbers
    found = [(at, column) for at, column in enumerate(columns) if isinstance(column, TextColumn)]
    time_share = 2.0 ** round(math.log2(min(1, seconds / _SECONDS_FOR_MOST)))  # alike on a retry
    for at, column in reversed(found):  # so that new slots do not move those still to come
        texts, index = column.texts_of(frame.column(schema.locate(frame)[at]))
        known = column.scorer
        if not is_new and (known is None or len(sample) < known.n_rows / 2):
            continue
        entries = _MOST_ENTRIES * time_share / len(found)
        scorer, scores = _cross_fitted([texts[i] for i in index], task, sample, column, entries)
        first = schema.slots[at] + column.axes.shape[1]
        if known is None:
            is_useful = _add_to(
                numbers[:, schema.slots[at] : first], scores, sample, scorer.targets
            )
            scorer = replace(scorer, weights=scorer.weights * is_useful)
        scores *= (known or scorer).weights.any(axis=0)
        numbers = np.hstack(
            [numbers[:, :first], scores, numbers[:, schema.slots[at] + column.width :]]
        )
        columns[at] = replace(column, scorer=known or scorer)
    schema = replace(schema, columns=columns)
    return schema, Table(numbers, sample.table.codes, schema.layout)


def _cross_fitted(
    texts: list[str | None], task: Task, everything: Sample, column: TextColumn, most_entries: float
) -> tuple[TextScorer, Floats]:
    """Return the model for new rows, and the scores of all the table's rows."""
    sample, rng = everything.weighted_rows(), np.random.default_rng(0)
    like, meaning = column.scorer, column.meaning
    chosen = like.targets if like else main_targets(sample, _MOST_SCORES)
    size = sum(min(len(texts[row] or ""), FOR_SCORES.most_characters) for row in sample.rows) or 1
    most_entries /= max(1, len(chosen) / 4)
    with_characters = size * _ENTRIES_PER_CHARACTER[True] <= most_entries or size < 20 * len(sample)
    some = "".join((texts[row] or "")[:200] for row in sample.thinned(100).rows)
    with_characters |= 2 * len(_WITHOUT_WORDS.findall(some)) > len(some)
    folds = CrossFolds.of(len(everything), everything.group, everything.times, FOLDS, rng)

    def trial(rows: Sample, ngrams: NGrams) -> _Trial:
        own_texts, y = [texts[row] for row in rows.rows], target_columns(rows, chosen)
        vocabulary = _learn_vocabulary(own_texts, rows.people, ngrams, len(chosen))
        x, has_classes = vocabulary.vectors(own_texts), task.kind == "classification"
        model = FoldedRegression(x, y, rows.weight, folds.take(rows.rows), has_classes)
        return _Trial(*model.best_penalty(), ngrams, vocabulary, model)

    # In long texts the pairs of words may be mostly noise. A few rows tell, and more then learn.
    words = ngrams_for_scores(with_characters=False)
    kinds = words, FOR_SCORES if with_characters else words._replace(with_pairs=False)
    n_rows = max(100, len(sample) * most_entries / (size * _ENTRIES_PER_CHARACTER[with_characters]))
    tried = sample.thinned(int(n_rows if with_characters else n_rows / 2))
    usual, other = (trial(tried, each) for each in kinds)
    best = other if other.error < usual.error * (1 if with_characters else _WORTH_PAIRS) else usual
    if not with_characters and len(tried) < len(sample):
        tried = sample.thinned(int(n_rows * (2 if best.ngrams.with_pairs else 4)))
        best = trial(tried, best.ngrams)
    sample, (_, penalty, _, vocabulary, model) = tried, best
    scales = np.ones((model.x.shape[1], 1), np.float32)
    if meaning is not None:
        embeddings = meaning.vectors([texts[row] for row in sample.rows])
        penalty, scales, model = _with_embeddings(model, embeddings)
    weights, by_fold = model.fit(penalty, folds)

    scorer = TextScorer(vocabulary, in_half_precision(weights * scales), chosen, len(everything))
    scores = np.empty((len(texts), len(chosen)), np.float32)
    for fold, own in by_fold.items():
        is_learned = folds.folds[sample.rows] == fold
        scores[sample.rows[is_learned]] = model.x[is_learned] @ own
        others = np.setdiff1d(np.flatnonzero(folds.folds == fold), sample.rows)
        scores[others] = numbers_of(
            [texts[i] for i in others],
            partial(replace(scorer, weights=own * scales).score, meaning=meaning),
        )
    scores[[text is None for text in texts]] = np.nan
    return scorer, scores


def _with_embeddings(
    model: FoldedRegression, embeddings: Floats
) -> tuple[float, Floats, FoldedRegression]:
    """Put them beside the n-grams, with the best share of the rows' squared length.

    Return the penalty, the factor of each input, and the model.
    """
    found, spread = [], np.sqrt((embeddings**2).sum(axis=1).mean()) or 1
    for share in _SHARES_OF_MEANING:
        factors = np.float32(math.sqrt(1 - share)), np.float32(math.sqrt(share) / spread)
        x = sparse.hstack([model.x * factors[0], sparse.csr_array(embeddings * factors[1])], "csr")
        scales = np.repeat(factors, [model.x.shape[1], embeddings.shape[1]])[:, None]
        found.append((*(own := replace(model, x=x)).best_penalty(), scales, own))
        found = [min(found, key=lambda each: each[0])]
    return found[0][1:]


def _add_to(axes: Floats, scores: Floats, sample: Sample, targets: Ints) -> Array:
    """Mark the scores that rise with their target even where the axes are equal.

    A row's score lacks its own fold's targets. If the axes tell all that the text does, then a
    family would learn that gap instead, and with it the targets of the rows that it holds out.
    """
    sample = sample.take(~np.isnan(scores[sample.rows, 0]) & (sample.weight > 0))
    if len(sample := sample.thinned(_MOST_CHECKED)) == 0:
        return np.zeros(len(targets), bool)
    known = np.c_[np.ones(len(sample)), axes[sample.rows]]
    both = np.c_[scores[sample.rows], target_columns(sample, targets)]
    products = np.einsum("ra,rb->ab", known, known) + 1e-6 * np.eye(known.shape[1])
    slopes = np.linalg.solve(products, np.einsum("ra,rb->ab", known, both))
    own, y = np.split(both - np.einsum("ra,ab->rb", known, slopes), 2, axis=1)
    return np.asarray((own * y).sum(axis=0) > _DEVIATIONS * np.sqrt(((own * y) ** 2).sum(axis=0)))


def _learn_vocabulary(
    texts: Sequence[str | None], people: Ints | None, ngrams: NGrams, n_scores: int
) -> Vocabulary:
    """Keep the commonest n-grams of those that three rows share, or three `people`."""
    in_texts = ngrams.count_texts(texts)
    n_sharing = in_texts if people is None else ngrams.count_groups(texts, people)
    buckets = np.flatnonzero(n_sharing >= FEWEST_ROWS)
    most = min(_MOST_NGRAMS, _MOST_WEIGHTS // n_scores)
    buckets = np.sort(buckets[np.argsort(-in_texts[buckets], kind="stable")[:most]])
    rarities = rarities_of(in_texts[buckets], len(texts))
    rarities[buckets >= 2**FOR_SCORES.bits] *= _WORD_EMPHASIS
    return Vocabulary(ngrams.longest > 0, buckets.astype(np.int32), in_half_precision(rarities))
