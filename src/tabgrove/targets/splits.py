"""Which rows each bag trains on, and which rows tell it when to stop."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeGuard

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError

Split = tuple[Ints, Ints]  # training rows, held-out rows

SINGLE_BAG_FRACTION = 0.15
_GROUPS_PER_STRATUM = 10


class Splitter(Protocol):
    """One of scikit-learn's cross-validators, such as `KFold`."""

    def split(self, X: Array, y: Array, groups: Ints | None, /) -> Iterable[Split]: ...


def is_splitter(value: object) -> TypeGuard[Splitter]:
    return hasattr(value, "split") and not isinstance(value, str | bytes)


def random_splits(
    n_rows: int,
    n_bags: int,
    fraction: float,
    *,
    strata: Ints | None,
    groups: Ints | None,
    rng: np.random.Generator,
) -> list[Split]:
    """Each bag holds out the next stretch of a shuffled circle: K-fold when `fraction` is 1/K.

    Strata are spread evenly round the circle, and a group sits at one point. A stratum's last
    rows are never held out, as no model could then predict its class.
    """
    if groups is not None and strata is not None and not _are_within(groups, strata):
        strata = None
    if groups is None:
        places = _spread(np.zeros(n_rows, int) if strata is None else strata, rng)
    else:
        places = np.empty(n_rows)
        for rows in [np.arange(n_rows)] if strata is None else _rows_by_number(strata):
            places[rows] = _place_groups(np.unique(groups[rows], return_inverse=True)[1], rng)
    return around_circle(places, n_bags, fraction, strata, groups)


def around_circle(
    places: Floats, n_bags: int, fraction: float, strata: Ints | None, groups: Ints | None
) -> list[Split]:
    """Split rows that each have a place from 0 to 1, as `random_splits` describes."""
    if groups is not None and strata is not None and not _are_within(groups, strata):
        strata = None
    splits: list[Split] = []
    for bag in range(n_bags):
        held_out = (places - bag / n_bags) % 1 < fraction
        if groups is not None and held_out.all() == held_out.any():  # too few or uneven groups
            held_out = groups == np.unique(groups)[bag % len(np.unique(groups))]
        if strata is not None:
            held_out &= np.bincount(strata, ~held_out)[strata] > 0
        if held_out.all():
            held_out[:] = False
        splits.append((np.flatnonzero(~held_out), np.flatnonzero(held_out)))
    return splits


class CrossFolds(NamedTuple):
    """Folds for cross-fitting: what is derived for a row comes from rows of other folds.

    Each fold lies in one stage, and learns only from its own stage and earlier ones. Without times
    there is one stage. With them each stretch of time is a stage and a fold, so no row learns from
    later ones. Only if the first stretch is one moment do its rows learn from each other.
    """

    folds: Ints
    stages: Ints

    @classmethod
    def of(
        cls,
        n_rows: int,
        groups: Ints | None,
        times: Floats | None,
        count: int,
        rng: np.random.Generator,
    ) -> "CrossFolds":
        """A group's rows share their fold, unless there are times."""
        units = np.arange(n_rows) if groups is None else groups
        folds = rng.permutation(units.max() + 1)[units] % count
        if times is None:
            return cls(folds, np.zeros(n_rows, np.int64))
        stages = time_stretches(times, count)
        is_one_moment = len(np.unique(times[(stages == 0) & ~np.isnan(times)])) <= 1
        return cls(np.where(stages == 0, folds * is_one_moment, count + stages), stages)

    def take(self, rows: Array) -> "CrossFolds":
        return CrossFolds(self.folds[rows], self.stages[rows])


def time_stretches(times: Floats, count: int) -> Ints:
    """Number up to `count` stretches of time from 0. Undated rows are in the first.

    The last has the rows that a fit usually holds out, and the others have equally many rows each.
    """
    known = np.sort(times[~np.isnan(times)])
    if len(known) == 0:
        return np.zeros(len(times), np.int64)
    cuts = np.unique(
        known[(len(known) * np.linspace(0, 1 - SINGLE_BAG_FRACTION, count)).astype(int)]
    )
    cuts = np.union1d(cuts[1:], known[known > known[0]][:1] if len(cuts) == 1 else [])
    return np.where(np.isnan(times), 0, np.searchsorted(cuts, times, "right"))


def time_split(times: Floats, fraction: float, column: str | int | None) -> Split:
    """Hold out the latest rows. Rows of one moment stay together; undated rows train."""
    known = np.sort(times[~np.isnan(times)])
    if len(known) == 0 or known[0] == known[-1]:
        raise InputError(f"time_column {column!r} needs at least two different times to split by.")
    cut = known[min(int(len(known) * (1 - fraction)), len(known) - 1)]
    late = times >= cut if cut > known[0] else times > cut
    return np.flatnonzero(~late), np.flatnonzero(late)


def rolling_splits(times: Floats, n_splits: int, column: str | int | None) -> list[Split]:
    """Cut the later half into equal stretches, each trained on all that came before it."""
    shares = 0.5 - 0.5 * np.arange(n_splits) / n_splits
    found = [time_split(times, share, column) for share in shares]
    later = [late for _, late in found[1:]] + [np.empty(0, int)]
    return [
        (train, np.setdiff1d(late, rest)) for (train, late), rest in zip(found, later, strict=True)
    ]


def look_ahead(splits: list[Split]) -> bool:
    """Tell whether every split holds out only rows that follow all of its training rows."""
    return all(len(a) and len(b) and a.max() < b.min() for a, b in splits)


def splitter_splits(
    splitter: Splitter, y: Array, groups: Ints | None, kept: Ints, times: Floats | None = None
) -> list[Split]:
    """Ask a scikit-learn splitter about all rows, then renumber for the `kept` ones.

    With `times` it gets the rows in their order, and undated ones first.
    """
    labels, order = y[:, 0] if y.shape[1:] == (1,) else y, np.arange(len(y))
    if times is not None:
        order = np.argsort(times := np.where(np.isnan(times), -np.inf, times), kind="stable")
    try:
        own_groups = None if groups is None else groups[order]
        splits = list(splitter.split(np.zeros((len(y), 1)), labels[order], own_groups))
    except ValueError as error:
        raise InputError(f"validation={splitter!r} cannot split these rows: {error}") from error
    is_forward, splits = look_ahead(splits), [(order[a], order[b]) for a, b in splits]
    if times is not None:
        splits = [(np.sort(a), np.sort(b)) for a, b in splits]
        if is_forward:  # a cut may fall among the rows of one moment, which must not train
            splits = [(a[times[a] < times[b].min()], b) for a, b in splits]
    position = np.full(len(y), -1)
    position[kept] = np.arange(len(kept))
    renumbered = [(position[train], position[held_out]) for train, held_out in splits]
    result = [(train[train >= 0], held_out[held_out >= 0]) for train, held_out in renumbered]
    if not result or any(len(train) == 0 for train, _ in result):
        raise InputError(f"validation={splitter!r} leaves no rows to train on. Use another split.")
    return result


def _spread(strata: Ints, rng: np.random.Generator) -> Floats:
    """Give each row a place in [0, 1), evenly spaced within its stratum."""
    sizes = np.bincount(strata)
    order = rng.permutation(len(strata))
    narrow = strata.astype(np.min_scalar_type(len(sizes)))  # which NumPy sorts in linear time
    order = order[np.argsort(narrow[order], kind="stable")]
    rank = np.empty(len(strata))
    rank[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.asarray((rank + rng.uniform(0.01, 0.99, len(sizes))[strata]) / sizes[strata])


def _are_within(groups: Ints, strata: Ints) -> bool:
    """Tell whether each group lies in one stratum, and they are enough to be spread by it."""
    n_pairs, n_groups = len(np.unique(groups * (strata.max() + 1) + strata)), len(np.unique(groups))
    return n_pairs == n_groups >= _GROUPS_PER_STRATUM * len(np.unique(strata))


def _rows_by_number(numbers: Ints) -> list[Ints]:
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)


def _place_groups(groups: Ints, rng: np.random.Generator) -> Floats:
    sizes = np.bincount(groups)
    order = rng.permutation(len(sizes))
    middles = np.empty(len(sizes))
    middles[order] = np.cumsum(sizes[order]) - sizes[order] * 0.4999  # off any fold's edge
    return middles[groups] / len(groups)
