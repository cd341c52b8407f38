"""The boosted trees' settings with every "auto" resolved, and fitting one bag by them."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from tabgrove.arrays import Array
from tabgrove.errors import InputError
from tabgrove.fitting.family import FitPlan
from tabgrove.fitting.jobs import BagJob
from tabgrove.inputs.bins import Binner, Binning
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.limits import LARGEST_NUMBER
from tabgrove.losses.objective import best_constant
from tabgrove.runtime.clock import Deadline
from tabgrove.settings import picked, resolved_by
from tabgrove.storage.state import State
from tabgrove.trees.model import TreesModel, add_to
from tabgrove.trees.rounds import TREES_PER_ROUND, Grower, Sizes
from tabgrove.trees.routing import MOST_LEAVES, Trees
from tabgrove.trees.settings import BoostedTreesSettings
from tabgrove.trees.splitting import GROUP, Rules

_MOST_TREES, _TREES_UNWATCHED = 20_000, 300
_MOST_FEATURES = 64
_BINNED_ROWS = 100_000
_ROWS_PER_CALL = 4_000_000  # times trees; some hundredths of a second
_MOST_ROUNDS_PER_CALL = 3
_HIGHEST_RATE, _TREES_TO_TIME = 0.5, 8
_ROWS_AT_USUAL_RATE = 250_000  # beyond which, without a time limit, it is higher
_SUM_OF_RATES = 40  # over the trees that there is time for
_PATIENCE, _LEAST_PATIENCE = 0.15, 3.0  # a share of the sum of the rates so far, and at least this
_MIN_GAIN = 2e-4


@dataclass(frozen=True)
class Recipe:
    n_trees: int
    n_leaves: int
    learning_rate: float
    row_share: float
    column_share: float
    min_samples_leaf: int
    penalty: float
    category_crosses: int
    max_columns: int | Literal["auto"] | None
    may_hurry: bool  # by a higher rate
    resolved: State

    @classmethod
    def of(cls, settings: BoostedTreesSettings, plan: FitPlan[TreesModel]) -> Self:
        root = math.sqrt(len(plan.train))
        automatic = {
            "n_trees": _MOST_TREES if plan.validated else _TREES_UNWATCHED,
            "n_leaves": int(np.clip(root / 3, 4, MOST_LEAVES)),
            "learning_rate": 0.04,
            "row_share": round(min(0.6, 120 / root), 4),
        }
        if plan.previous is not None:
            automatic["n_leaves"] = plan.previous.bags[0].trees.leaves.shape[2]
        resolved = resolved_by(automatic, settings)
        if plan.previous is not None and resolved["n_leaves"] != automatic["n_leaves"]:
            raise InputError(
                "warm_start cannot change n_leaves. Restore it, or set warm_start=False."
            )
        may_hurry = settings.learning_rate == "auto" == settings.n_trees
        return picked(cls, settings, **resolved, may_hurry=may_hurry, resolved=resolved)

    def fit(self, job: BagJob[TreesModel]) -> TreesModel:
        rng, task = np.random.default_rng(job.seed), job.task
        encoder = job.previous.encoder if job.previous else self._encoder(job)
        rows = job.train.with_inputs(job.training_inputs(encoder, rng))
        objective = task.objective(is_soft=job.train.y.ndim == 2)
        if (start := job.previous) is None:
            some = np.ascontiguousarray(rows.inputs[:: 1 + len(rows.inputs) // _BINNED_ROWS])
            binner = Binner.fit(some, Binning(), mirror=False)
            no_trees = Trees.blank(0, self.n_leaves, task.n_outputs)
            start = TreesModel(encoder, binner, no_trees, best_constant(objective, rows), {})
        bins, n_bins = start.binner.transform(rows.inputs), np.diff(start.binner.starts)
        sizes = self._sizes(*bins.shape)
        rules = Rules(float(self.penalty), float(self.min_samples_leaf))
        grower = Grower(bins, n_bins, rows, start.raw_of(bins), objective, sizes, rules)
        held_out = None if job.valid is None else encoder.transform_rows(job.valid)
        del rows  # the bins take a quarter of its room
        held_out_bins = bins[:, :0] if held_out is None else start.binner.transform(held_out)
        return self._boost(job, grower, start, np.ascontiguousarray(held_out_bins), rng)

    def _encoder(self, job: BagJob[TreesModel]) -> InputEncoder:
        encoder = InputEncoder.fit(
            job.real_rows or job.train,
            None,
            levels="ranks",
            max_columns=self.max_columns,
            largest_cross=self.category_crosses,
            columns=job.columns,
        )
        if not len((numbers := encoder.numbers).flagged):
            return encoder
        below_all = np.full(len(numbers.slots), -2 * LARGEST_NUMBER, np.float32)
        return replace(encoder, numbers=replace(numbers, fills=below_all))

    def _sizes(self, n_features: int, n_rows: int) -> Sizes:
        in_eights = GROUP * max(1, round(self.column_share * n_features / GROUP + 0.25))
        most = n_features if self.column_share == 1 else min(in_eights, n_features, _MOST_FEATURES)
        return Sizes(self.n_leaves, math.ceil(self.row_share * n_rows), most)

    def _boost(
        self,
        job: BagJob[TreesModel],
        grower: Grower,
        start: TreesModel,
        held_out: Array,
        rng: np.random.Generator,
    ) -> TreesModel:
        """Add trees until the held-out score stalls, and keep those up to the best one."""
        effort, raw, grown = job.effort or {}, start.raw_of(held_out), [start.trees]
        n_rounds = _ROWS_PER_CALL // (len(job.train) * job.task.n_outputs * TREES_PER_ROUND)
        per_call = TREES_PER_ROUND * int(np.clip(n_rounds, 1, _MOST_ROUNDS_PER_CALL))
        may_hurry = self.may_hurry and not effort
        pace = _Pace(
            effort.get("rate", self.learning_rate), job.deadline, len(job.train), may_hurry
        )
        n_trees, most, watch = 0, effort.get("trees", self.n_trees), _Watch()
        if job.previous is not None and job.valid is not None:
            watch.add(0, job.score(np.ascontiguousarray(raw.T)))
        while n_trees < most:
            count, rate = min(per_call, most - n_trees), pace.rate_after(n_trees)
            grown.append(grower.grow(count, rate, rng))
            add_to(raw, grown[-1], held_out)
            n_trees += count
            score = math.nan if job.valid is None else job.score(np.ascontiguousarray(raw.T))
            job.record("round", n_trees, math.nan, score)
            if watch.add(count * rate, score, n_trees) or job.deadline.passed:
                break
        trees = Trees.joined(grown, len(start.trees.leaves) + watch.best_count)
        return replace(start, trees=trees, effort={"trees": watch.best_count, "rate": pace.rate})


@dataclass
class _Pace:
    """Raises the rate if there is time for only a few trees. The first trees tell their speed."""

    rate: float
    deadline: Deadline
    n_rows: int
    may_hurry: bool
    _all_seconds: float = math.inf

    def rate_after(self, n_trees: int) -> float:
        if self.may_hurry and n_trees == 0:
            self._all_seconds = self.deadline.seconds_left()
            if self._all_seconds == math.inf:
                self._settle(self.rate * math.sqrt(self.n_rows / _ROWS_AT_USUAL_RATE))
        elif self.may_hurry and n_trees >= _TREES_TO_TIME:
            used = (self._all_seconds - self.deadline.seconds_left()) / self._all_seconds
            self._settle(_SUM_OF_RATES * used / n_trees)
        return self.rate

    def _settle(self, wanted: float) -> None:
        self.rate, self.may_hurry = round(min(max(wanted, self.rate), _HIGHEST_RATE), 3), False


@dataclass
class _Watch:
    """Patience counts in the sum of the trees' rates, so it means the same at any rate."""

    best_score: float = -math.inf
    best_count: int = 0
    _score_to_beat: float = -math.inf
    _total: float = 0.0
    _since_gain: float = 0.0

    def add(self, step: float, score: float, n_trees: int = 0) -> bool:
        """Tell whether to stop. Without a score, the latest count is the best."""
        self._total, self._since_gain = self._total + step, self._since_gain + step
        if not score <= self.best_score:
            self.best_score, self.best_count = score, n_trees
        if not score <= self._score_to_beat + _MIN_GAIN * abs(score):
            self._score_to_beat, self._since_gain = score, 0.0
        return self._since_gain >= max(_LEAST_PATIENCE, _PATIENCE * self._total)
