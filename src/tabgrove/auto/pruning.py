"""Which members, bags, levels and trees are worth their size and time.

Held-out rows cannot tell what a further bag adds, as each was held out by only one. So a lighter
blend is judged by how far it strays from the whole one, and its weights are set to stray least.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from tabgrove.arrays import Floats
from tabgrove.auto.distance import BlendDistance
from tabgrove.model.bags import BagModel
from tabgrove.runtime.threads import map_tasks
from tabgrove.storage.modelfile import stored_bytes
from tabgrove.table.table import Table
from tabgrove.targets.tasks import Task

# Each of these amounts must lower the loss by this share. Bags count for their fixed time per call.
_PRICE = 0.001
_BYTES, _NANOSECONDS, _BAGS = 8e6, 20_000, 25
_MOST_SWEEPS = 5


class Member(NamedTuple):
    bags: Sequence[BagModel]  # one per fold
    weight: float
    temperature: float


class Kept(NamedTuple):
    """What remains of a member."""

    weight: float
    form: int  # see `in_form`
    bags: dict[int, BagModel]  # in that form, by their position among the member's


def in_form(form: int, model: BagModel) -> BagModel:
    """Return the model itself for form 0, and otherwise one of its lighter forms."""
    return model.lighter_forms()[form - 1] if form else model


def prune(
    members: Sequence[Member], task: Task, probes: Table, unit_of: Callable[[BlendDistance], float]
) -> list[Kept]:
    """Choose each member's form and number of bags, for the least loss and cost together."""
    forms = [map_tasks(lambda bag: [bag, *bag.lighter_forms()], each.bags) for each in members]
    pieces = [(i, model) for i, bags in enumerate(forms) for bag in bags for model in bag]
    distinct = list({id(model): (i, model) for i, model in pieces}.values())
    found = map_tasks(lambda p: p[1].predict_raw(probes) / members[p[0]].temperature, distinct)
    outputs = {id(model): raw for (_, model), raw in zip(distinct, found, strict=True)}
    means = [np.mean([outputs[id(bag)] for bag in each.bags], 0, np.float64) for each in members]
    distance = BlendDistance(task, np.tensordot([each.weight for each in members], means, 1))
    with np.errstate(over="ignore", invalid="ignore"):
        deviations = np.array([distance.deviations(outputs[id(model)]) for _, model in pieces])
        products = np.einsum("ac,bc->ab", deviations, deviations) / unit_of(distance)
    if not np.isfinite(products).all():  # a count's mean overflowed, so nothing can be compared
        return [Kept(each.weight, 0, dict(enumerate(each.bags))) for each in members]

    options, start = [], 0
    for number, bags in enumerate(forms):
        # Members begin with different folds, so that together they have seen every row.
        options.append(_options(bags, number * len(bags) // len(forms), start, len(pieces)))
        start += len(bags) * len(bags[0])
    chosen = _cheapest(options, products)
    weights = _nearest_mix(chosen, products)[0]
    return [
        Kept(weight, option.form, {i: bags[i][option.form] for i in option.bags if weight})
        for bags, option, weight in zip(forms, chosen, weights.tolist(), strict=True)
    ]


@dataclass(frozen=True)
class _Option:
    form: int
    bags: list[int]
    shares: Floats  # of every piece, in the mean of these bags
    cost: float  # as a share of the loss


def _options(
    forms: list[list[BagModel]], first_bag: int, first_piece: int, n_pieces: int
) -> list[_Option]:
    """List what could remain of a member. The first option is all of it, and the last nothing."""
    n_bags, costs = len(forms), [_cost_of(model) for model in forms[0]]
    options = []
    for form, count in product(range(len(costs)), range(n_bags, 0, -1)):
        bags, shares = (first_bag + np.arange(count)) % n_bags, np.zeros(n_pieces)
        shares[first_piece + bags * len(costs) + form] = 1 / count
        options.append(_Option(form, sorted(bags.tolist()), shares, count * costs[form]))
    return [*options, _Option(0, [], np.zeros(n_pieces), 0.0)]


def _cost_of(model: BagModel) -> float:
    size, time = stored_bytes(model.to_state()), model.nanoseconds_per_row
    return _PRICE * (size / _BYTES + time / _NANOSECONDS + 1 / _BAGS)


def _cheapest(options: list[list[_Option]], products: Floats) -> list[_Option]:
    """Start from the whole blend, and improve one member's choice at a time."""

    def total(choice: list[_Option]) -> float:
        return _nearest_mix(choice, products)[1] + sum(each.cost for each in choice)

    chosen = [own[0] for own in options]
    for _ in range(_MOST_SWEEPS):
        before = total(chosen)
        for i in sorted(range(len(options)), key=lambda i: -chosen[i].cost):
            chosen = min(([*chosen[:i], each, *chosen[i + 1 :]] for each in options[i]), key=total)
        if total(chosen) >= before:
            break
    return chosen


def _nearest_mix(choice: list[_Option], products: Floats) -> tuple[Floats, float]:
    """Return the weights that stray least from the whole blend, and the share of loss that adds."""
    weights, used = np.zeros(len(choice)), [i for i, each in enumerate(choice) if each.bags]
    if not used:
        return weights, np.inf
    shares = np.array([choice[i].shares for i in used])
    own = shares @ products @ shares.T
    root = np.linalg.cholesky(own / (own.trace() or 1) + 1e-10 * np.eye(len(used))).T
    # The last equation only sets the scale, which is divided out.
    found = nnls(np.vstack([root, np.ones(len(used))]), np.eye(len(used) + 1)[-1])[0]
    weights[used] = found / found.sum()
    return weights, float(weights[used] @ own @ weights[used])
