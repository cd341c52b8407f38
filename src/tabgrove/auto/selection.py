"""Greedy selection with replacement (Caruana et al., 2004)."""

from collections.abc import Callable, Sequence

import numpy as np

from tabgrove.arrays import Floats

ROUNDS = 25


def greedy_weights(outputs: Sequence[Floats], score: Callable[[Floats], float]) -> Floats:
    """Each round adds the member that gives the mean the highest score. The best round counts."""
    counts, total = np.zeros(len(outputs)), np.zeros_like(outputs[0], np.float64)
    best, best_score = counts, -np.inf
    for size in range(1, 1 + (ROUNDS if len(outputs) > 1 else 1)):
        scores = np.nan_to_num([score((total + each) / size) for each in outputs], nan=-np.inf)
        chosen = int(np.argmax(scores))
        counts[chosen] += 1
        total += outputs[chosen]
        if size == 1 or scores[chosen] > best_score:
            best, best_score = counts / size, scores[chosen]
    return best
