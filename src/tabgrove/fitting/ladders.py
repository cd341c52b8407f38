"""What each threshold will flag among new rows, as far as the held-out rows can tell."""

import numpy as np
from scipy.special import expit, logit

from tabgrove.arrays import Floats
from tabgrove.model.bags import BagModel, predict_raw
from tabgrove.model.fitted import Fitted
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.targets.ordering import Order
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Classification

_MOST_ROWS, _MOST_LABELS = 1_000_000, 32
_NANOSECONDS, _ASKED_ROWS = 1e8, (300, 3000)
_LEVELS = np.linspace(0.01, 0.99, 99)


def as_if_averaged(fitted: Fitted[BagModel], chances: Floats, held_out: Sample) -> Floats:
    """Narrow one bag's probabilities to those of the mean of the bags, which new rows get.

    The mean is less noisy, so a threshold that was set on single bags would flag too few. How far
    each quantile moves is measured on some rows, for which every bag is asked.
    """
    task, per_row = fitted.task, 1 + sum(bag.nanoseconds_per_row for bag in fitted.bags)
    assert isinstance(task, Classification)
    some = held_out.thinned(int(np.clip(_NANOSECONDS / per_row, *_ASKED_ROWS))).own_table()
    raw = np.array([predict_raw([bag], some) for bag in fitted.bags]) / fitted.temperature
    single, mean = task.respond(np.concatenate(raw)), task.respond(raw.mean(axis=0))
    found = chances.copy()
    for output in task.decided_outputs:
        before, after = (_log_odds(np.quantile(x[:, output], _LEVELS)) for x in (single, mean))
        own = _log_odds(chances[:, output])
        found[:, output] = expit(own + np.interp(own, before, after - before))
    return found


def _log_odds(chances: Floats) -> Floats:
    return np.asarray(logit(chances.clip(1e-300, 1 - 1e-16)))


def ladders_of(
    task: Classification, chances: Floats, held_out: Sample, weight: Floats, *, is_needed: bool
) -> dict[int, Floats]:
    """Return the ladder of each label, or of the class that decisions are about."""
    if len(held_out) == 0 or (task.multilabel and task.n_outputs > _MOST_LABELS and not is_needed):
        return {}
    rows, found = slice(None, None, 1 + len(held_out) // _MOST_ROWS), {}
    for output in task.decided_outputs:
        order = Order.of(chances[rows, output], task.is_of(output, held_out.y[rows]))
        found[output] = order.ladder(weight[rows], FEWEST_ROWS)
        found[output][1:] = found[output][1:].astype(np.float32)
    return found
