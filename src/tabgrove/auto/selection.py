"""Greedy selection with replacement (Caruana et al., 2004), on scores that may flatter."""

from collections.abc import Callable, Sequence

import numpy as np

from tabgrove.arrays import Floats

ROUNDS = 25
_PULL_TO_EQUAL = 15  # nats


def greedy_weights(
    outputs: Sequence[Floats],
    score: Callable[[Floats], float],
    handicap: Callable[[Floats], float] = lambda _: 0.0,
) -> Floats:
    """Each round adds the member that gives the mean the highest score. The best round counts.

    `handicap` takes some weights, and tells by how much their score overstates that on new rows.
    """
    counts, total = np.zeros(len(outputs)), np.zeros_like(outputs[0], np.float64)
    best, best_score = counts, -np.inf
    for size in range(1, 1 + (ROUNDS if len(outputs) > 1 else 1)):
        found = [
            score((total + each) / size) - handicap((counts + added) / size)
            for each, added in zip(outputs, np.eye(len(outputs)), strict=True)
        ]
        scores = np.nan_to_num(found, nan=-np.inf)
        chosen = int(np.argmax(scores))
        counts[chosen] += 1
        total += outputs[chosen]
        if size == 1 or scores[chosen] > best_score:
            best, best_score = counts / size, scores[chosen]
    return best


def handicap_of(stops: Floats, unit: float) -> Callable[[Floats], float]:
    """Return the handicap for members that stopped so many times on the rows that now judge them.

    `unit` is what one nat of log likelihood, summed over those rows, is worth in the score. Each
    stop gains about that much by luck. Weights that lean on few members follow luck too.
    """
    return lambda weights: unit * float(stops @ weights + _PULL_TO_EQUAL * (weights @ weights))
