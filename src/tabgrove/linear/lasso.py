"""The order in which numbers enter the lasso (Tibshirani, 1996), as its penalty falls."""

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.inputs.screening import chances_of_no_relation
from tabgrove.inputs.target_means import main_targets, target_columns
from tabgrove.linear.basis import Basis
from tabgrove.runtime.kernels import kernel
from tabgrove.targets.samples import Sample

MOST_ENTERED = 256
_MOST_CANDIDATES, _MOST_ROWS, _MOST_TARGETS = 1000, 3000, 8
_N_PENALTIES, _FALL, _SWEEPS = 40, 0.88, 3


def entry_order(sample: Sample, slots: Ints) -> Ints:
    """Return those number slots, with the first to enter first. Those that never do come last."""
    sample = sample.thinned(_MOST_ROWS)
    ranked = slots[np.argsort(chances_of_no_relation(sample)[slots], kind="stable")]
    basis = Basis.fit(sample.table, sample.rows, ranked[:_MOST_CANDIDATES], ranked[:0], ())
    roots = np.sqrt(sample.weight / sample.weight.sum())
    y = target_columns(sample, main_targets(sample, _MOST_TARGETS))
    y = (y - np.average(y, axis=0, weights=sample.weight)).T * roots
    x = basis.terms(sample.table, sample.rows).dense[:, 1:].T * roots
    lateness = _lateness(*(np.ascontiguousarray(each, np.float32) for each in (x, y)))
    entered = basis.slots[np.argsort(lateness, kind="stable")]
    return np.r_[entered, ranked[~np.isin(ranked, entered)]]


@kernel
def _lateness(x: Floats, residuals: Floats) -> Floats:
    """Coordinate descent along the path, with one penalty on each number's weights together.

    Return the step at which each entered, plus a fraction that falls with its weights then.
    """
    weights, pulls = (
        np.zeros((len(x), len(residuals)), np.float32),
        np.zeros(len(residuals), np.float32),
    )
    lateness, lengths = np.full(len(x), np.inf), np.zeros(len(x), np.float32)
    penalty, strongest, n_entered = np.inf, 0.0, 0
    for step in range(_N_PENALTIES):
        for sweep in range(_SWEEPS if step else 1):
            for number in range(len(x)):
                own, pull = x[number], 0.0
                if step == 0:
                    for value in own:
                        lengths[number] += value * value
                if (
                    0 < sweep < _SWEEPS - 1
                    and lateness[number] == np.inf
                    and not weights[number, 0]
                ):
                    continue
                for target in range(len(residuals)):
                    total = lengths[number] * weights[number, target]
                    for row in range(len(own)):
                        total += own[row] * residuals[target, row]
                    pulls[target], pull = total, pull + total * total
                pull, strongest = np.sqrt(pull), max(strongest, np.sqrt(pull))
                kept = (1 - penalty / pull) / lengths[number] if pull > penalty else 0.0
                for target in range(len(residuals)):
                    change = np.float32(kept * pulls[target]) - weights[number, target]
                    weights[number, target] += change
                    for row in range(len(own) if change else 0):
                        residuals[target, row] -= change * own[row]
                if kept and sweep == _SWEEPS - 1 and lateness[number] == np.inf:
                    lateness[number], n_entered = step + penalty / pull, n_entered + 1
        if n_entered >= MOST_ENTERED:
            break
        penalty = _FALL * min(penalty, strongest)
    return lateness
