"""The words of a text that moved its row's prediction: what changes when each is left out."""

import re
import string
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.table.frames import Cells, RawColumn
from tabgrove.table.table import Table
from tabgrove.table.text import FOR_SCORES, TextColumn, numbers_of

_WORD = re.compile(rf"[^\s{re.escape(string.punctuation)}“”„«»…–—。、，！？]+(?:['’-]\w+)*")  # noqa: RUF001
_MOST_TRIED, _ROWS_AT_ONCE = 16, 500


class WordEffects(NamedTuple):
    """One text column's. Each line is one word of one row."""

    rows: Ints
    words: list[str]
    effects: Floats  # [lines, outputs]


def word_effects(
    predict: Callable[[Table], Floats], table: Table, column: TextColumn, slot: int, raw: RawColumn
) -> WordEffects:
    distinct, index = column.texts_of(raw)
    texts = [(distinct[at] or "")[: FOR_SCORES.most_characters] for at in index]
    found = _candidates(column, texts)
    rows, words = (
        np.repeat(np.arange(len(texts)), list(map(len, found))),
        [x for own in found for x in own],
    )
    effects, step = predict(table)[rows], _ROWS_AT_ONCE * _MOST_TRIED
    for start in range(0, len(rows), step):
        lines = slice(start, start + step)
        shorter = [
            _without(texts[row], word) for row, word in zip(rows[lines], words[lines], strict=True)
        ]
        changed = replace(some := table.take(rows[lines]), numbers=np.array(some.numbers))
        changed.numbers[:, slot : slot + column.width] = column.encode(
            Cells(shorter, np.arange(len(shorter)))
        )
        effects[lines] -= predict(changed)
    return WordEffects(rows, words, effects)


def _candidates(column: TextColumn, texts: list[str]) -> list[list[str]]:
    """Of a long text, take the words that the column's linear model weighs most by themselves."""
    found = [list(dict.fromkeys(word.lower() for word in _WORD.findall(text))) for text in texts]
    crowded = sorted({word for own in found if len(own) > _MOST_TRIED for word in own})
    if crowded and column.scorer is not None:
        sizes = np.abs(numbers_of(crowded, column.scorer.score_of_ngrams)).max(axis=1)
        ranks = dict(zip(crowded, -sizes, strict=True))
        found = [sorted(own, key=lambda word: ranks.get(word, 0)) for own in found]
    return [own[:_MOST_TRIED] for own in found]


def _without(text: str, word: str) -> str:
    """A mark stays in place of a lone word, as an empty text would be a missing one."""
    return " ".join(_WORD.sub(lambda x: "" if x[0].lower() == word else x[0], text).split()) or "."
