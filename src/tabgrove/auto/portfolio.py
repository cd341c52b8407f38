"""Which members a blend tries, in what order and at what size. `docs/auto.md` lists the rules."""

import math
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from tabgrove.estimator.loading import family_named
from tabgrove.fitting.family import FitPlan
from tabgrove.fitting.jobs import seed_of
from tabgrove.table.table import Layout

SCOUT, SEARCHING = "node", "node-searched"  # whose residuals are searched, and who first gains
_SECONDS_PER_FOLD_ROW = 5e-4  # what the first members need together
_MANY_ROWS, _VERY_MANY_ROWS, _MANY_LEVELS = 10_000, 40_000, 30
_SECONDS_TO_COMPILE = 30  # for a later member that, the first time, compiles kernels in its turn
_ROWS_FOR_MORE_TREES = 5000
_SECONDS_PER_ROW_FOR_ALL, _SECONDS_PER_ROW_FOR_ONE = 1e-3, 1.5e-4  # below them, a race or one fold
_FOREST_SECONDS_PER_ROW = 2e-4
_MOST_ROWS_PER_EPOCH = 200_000  # so that a network is checked, and its average forgets, in time
_SLOW_TREES = {
    "n_trees": 2500,
    "n_leaves": 64,
    "learning_rate": 0.02,
    "min_samples_leaf": 5,
    "column_share": 0.4,
}
_CROSSED = {"category_crosses": 3}
_MOST_CROSSED_ROWS = 100_000  # crosses are encoded without a look at the clock


@dataclass(frozen=True)
class Candidate:
    """A member that the blend may try."""

    family: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    own_cost: float | None = None  # if its settings make it differ from its family's
    name: str = ""
    has_new_inputs: bool = False  # so it may help even when others have stopped helping
    searched: Literal["needs them", "if they help", "from the race"] | None = None  # its columns
    claim: float | None = None  # on the time, beside the other first members', if not its cost
    least_seconds: float = 0.0  # that must be left, for a later member to start
    most_rows: int | None = None  # that a bag learns from
    most_core_seconds: float = math.inf  # for a family that must plan its size

    def seed_for(self, fold_seed: int) -> int:
        return seed_of(fold_seed, zlib.crc32(self.name.encode()))

    @property
    def cost(self) -> float:
        """Its time, roughly, over that of a default NODE."""
        return self.own_cost or family_named(self.family).cost

    def sized(self, core_seconds: float, plan: FitPlan[Any]) -> dict[str, Any]:
        """Return its settings, with those that its family needs to finish in that time."""
        core_seconds = min(core_seconds, self.most_core_seconds)
        return {**family_named(self.family).settings_for(core_seconds, plan), **self.settings}


@dataclass(frozen=True)
class Portfolio:
    first: list[Candidate]  # these share the time
    later: list[Candidate]  # and these get what is left
    is_raced: bool = False  # then only the winners of a trial among the first are trained

    @property
    def all(self) -> list[Candidate]:
        return [*self.first, *self.later]

    @property
    def searches(self) -> bool:
        return any(each.searched for each in self.first)

    @classmethod
    def given(cls, members: Sequence[str | Mapping[str, Any]]) -> Self:
        each = [
            {"family": member} if isinstance(member, str) else dict(member) for member in members
        ]
        return cls(_named([Candidate(own.pop("family"), own) for own in each]), [])

    @classmethod
    def automatic(cls, layout: Layout, n_rows: int, *, is_timed: bool, searches: bool) -> Self:
        """The order of the members is that of their use on the wide suite's training rows.

        Tab-PET is not among them: on the typical table it adds nothing to the others.
        """
        n_numbers = len(layout.number_sources)
        # Categories with many levels need their crosses. Others get them from one later member.
        crosses = [_CROSSED, {}] if _needs_crosses(layout, n_rows) else [{}, _CROSSED]
        first = [
            Candidate("linear", own_cost=3 if n_numbers > n_rows else None),
            Candidate("node", crosses[0]),
            Candidate("trees", crosses[0]),
            Candidate("deep-forest"),
            Candidate("mlp"),
        ]
        later = []
        if n_rows >= _ROWS_FOR_MORE_TREES:
            later.append(Candidate("node", {"n_trees": 900, **crosses[0]}, own_cost=2))
        extra_trees = {"forests": ["extra", "extra"], "max_features": 0.7}
        later += [
            Candidate("mlp", {"scaling": "standard"}),
            Candidate("trees", _SLOW_TREES | crosses[0], own_cost=0.6),
            Candidate("node", {"depth": 3, "n_trees": 500, **crosses[0]}, own_cost=0.9),
            Candidate("mlp", {"number_width": 0}, own_cost=1),
            Candidate("deep-forest", extra_trees, own_cost=0.5),
        ]
        if _has_pairs(layout, n_rows):
            later.append(Candidate("node", crosses[1], has_new_inputs=bool(crosses[1])))
            later.append(Candidate("linear", _CROSSED, own_cost=1, has_new_inputs=True))
        later.append(Candidate("mlp", {"number_width": 8, "n_layers": 2}, own_cost=1))
        later.append(Candidate("node", {"depth": 8, "n_trees": 200, **crosses[0]}))
        if n_rows >= _MANY_ROWS:  # on fewer they add nothing to the others
            later.append(_deep_node(crosses[0]))
            later.append(Candidate("tabnet", least_seconds=_SECONDS_TO_COMPILE))
        later = later if is_timed else later[: _count_untimed(layout, n_rows)]
        usual = cls._of(first, later)
        if not searches:
            return usual
        linear, scout, *others = usual.first
        searching = replace(scout, name=SEARCHING, searched="needs them")
        first = [linear, scout, searching, *map(_offered_columns, others[:1]), *others[1:]]
        return cls(first, list(map(_offered_columns, usual.later)))

    @classmethod
    def raced(cls, layout: Layout, n_rows: int, *, is_timed: bool, searches: bool) -> Self:
        """Without a time limit, the rows that a network may see take the place of one."""
        crosses = _CROSSED if _needs_crosses(layout, n_rows) else {}

        def network(batch_size: int, untimed_rows: int) -> dict[str, Any]:
            per_epoch = min(n_rows, _MOST_ROWS_PER_EPOCH)
            n_epochs = 1000 if is_timed else min(100, max(untimed_rows, 5 * n_rows) // per_epoch)
            steps = None if per_epoch == n_rows else per_epoch // batch_size
            sizes = {"batch_size": batch_size, "steps_per_epoch": steps, "max_epochs": n_epochs}
            return sizes if is_timed else sizes | {"patience": 5}

        mlp, node = network(512, 5_000_000), network(512, 2_000_000) | crosses
        for_forest = math.inf if is_timed else _FOREST_SECONDS_PER_ROW * n_rows
        first = [
            Candidate("trees", crosses),
            Candidate("mlp", mlp),
            Candidate("node", node),
            Candidate("deep-forest", {"max_levels": 3}, own_cost=2, most_core_seconds=for_forest),
            Candidate("linear"),
        ]
        later = [
            Candidate("trees", {"n_leaves": 256, "column_share": 1.0} | crosses),
            Candidate("mlp", mlp | {"scaling": "standard"}),
            _deep_node(node),
            Candidate("node", node | {"depth": 8}, own_cost=2),
            Candidate("mlp", mlp | {"number_width": 0}, own_cost=1),
            Candidate("trees", {"column_share": 0.3, "min_samples_leaf": 4} | crosses),
        ]
        if not crosses and _has_pairs(layout, n_rows):
            later.append(Candidate("trees", _CROSSED, own_cost=0.6, has_new_inputs=True))
        named = cls._of(first, later if is_timed else [])
        first, later = (
            [replace(each, searched="from the race" if searches else None) for each in some]
            for some in (named.first, named.later)
        )
        return cls(first, later, is_raced=True)

    @classmethod
    def monotone(cls, layout: Layout, n_rows: int, *, is_timed: bool) -> Self:
        """Only NODE and the linear model can keep to constraints, so NODE comes in many shapes."""
        first = [
            Candidate("linear", own_cost=0.3),
            Candidate("node"),
            Candidate("node", {"max_interaction": 2}),
        ]
        later = [Candidate("node", {"depth": 4, "n_trees": 2000, "boosting_rate": 0.06})]
        if _has_pairs(layout, n_rows):
            later.append(Candidate("node", _CROSSED, has_new_inputs=True))
        later.append(Candidate("node", {"depth": 8}, own_cost=2))
        return cls._of(first, later if is_timed else later[: _count_untimed(layout, n_rows)])

    @classmethod
    def _of(cls, first: list[Candidate], later: list[Candidate]) -> Self:
        named = _named(first + later)
        return cls(named[: len(first)], named[len(first) :])


def is_raced(n_rows: int, core_seconds: float) -> bool:
    """Tell whether the rows are too many to give every family its full turn."""
    has_time = _SECONDS_PER_ROW_FOR_ALL * n_rows <= core_seconds < math.inf
    return n_rows >= (_VERY_MANY_ROWS if has_time else _MANY_ROWS)


def _deep_node(settings: Mapping[str, Any]) -> Candidate:
    own = {**settings, "n_layers": 3}
    return Candidate("node", own, own_cost=2.5, least_seconds=_SECONDS_TO_COMPILE)


def _has_pairs(layout: Layout, n_rows: int) -> bool:
    return len(layout.n_codes) >= 2 and n_rows <= _MOST_CROSSED_ROWS


def _needs_crosses(layout: Layout, n_rows: int) -> bool:
    return _has_pairs(layout, n_rows) and int(np.sum(layout.n_codes > _MANY_LEVELS)) >= 2


def _offered_columns(candidate: Candidate) -> Candidate:
    takes_them = candidate.family in ("node", "trees", "mlp")
    return replace(candidate, searched="if they help") if takes_them else candidate


def _count_untimed(layout: Layout, n_rows: int) -> int:
    """Return how many later members a fit without a time limit tries."""
    return 3 if n_rows * layout.n_columns < 50_000 else 1 if n_rows < _MANY_ROWS else 0


def count_folds(n_rows: int, core_seconds: float) -> tuple[int, float | None]:
    """Return the number of folds, and the share that each holds out unless it is a whole fold.

    Short of time, a few long trainings on nearly all rows beat many short ones.
    """
    if is_raced(n_rows, core_seconds):
        if core_seconds == math.inf:
            return 2 if n_rows < 100_000 else 1, 0.1
        affordable = int(core_seconds / (_SECONDS_PER_FOLD_ROW * n_rows)) // 2 * 2
        is_short = core_seconds < _SECONDS_PER_ROW_FOR_ONE * n_rows
        return 1 if is_short else min(max(affordable, 2), 8), 0.1
    n_folds = 8 if n_rows < 3000 else 6 if n_rows < 10_000 else 4
    if core_seconds < math.inf:
        affordable = int(core_seconds / (_SECONDS_PER_FOLD_ROW * n_rows)) // 2 * 2
        # Up to the usual number if time allows, and beyond it only with time to spare.
        n_folds = max(2, min(affordable, n_folds), min(affordable // 8 * 2, 8))
    return n_folds, None if n_folds >= 6 else 0.125


def _named(candidates: list[Candidate]) -> list[Candidate]:
    """Name the candidates node, mlp, node-2 and so on."""
    seen, named = Counter[str](), []
    for candidate in candidates:
        seen[candidate.family] += 1
        suffix = f"-{seen[candidate.family]}" if seen[candidate.family] > 1 else ""
        named.append(replace(candidate, name=candidate.family + suffix))
    return named
