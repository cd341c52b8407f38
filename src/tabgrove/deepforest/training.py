"""Growing one cascade, level by level, for as long as its held-out score improves."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import nnls

from tabgrove.arrays import Floats
from tabgrove.deepforest import objective
from tabgrove.deepforest.cascade import Cascade, Encoder, Flow, Inputs, Level, grain_of
from tabgrove.deepforest.encoding import TableEncoder
from tabgrove.deepforest.forest import Forest, ForestPlan, vector_targets
from tabgrove.deepforest.growing import TreeTargets
from tabgrove.deepforest.holdout import Holdout
from tabgrove.deepforest.importances import column_importances
from tabgrove.deepforest.instances import Columns
from tabgrove.deepforest.objective import has_classes, holdout_of, quantile_of, targets_of
from tabgrove.deepforest.outside import Outside
from tabgrove.deepforest.recipe import Recipe
from tabgrove.deepforest.scanning import ScanEncoder
from tabgrove.errors import InputError
from tabgrove.fitting.jobs import BagJob, SelfValidated
from tabgrove.inputs.bins import Binner
from tabgrove.inputs.screening import screened_slots
from tabgrove.model.calibration import fit_temperature
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline, now
from tabgrove.runtime.memory import require_memory
from tabgrove.targets.samples import Sample
from tabgrove.targets.splits import time_stretches
from tabgrove.targets.tasks import Classification

_VOTE_FLOOR = 3e-3
_COUNT_FLOOR = 1e-3  # times the mean count
_SCAN_TIME_SHARE = 0.4
_GROWING_TIME_SHARE = 0.7  # of a level; the rest goes to its held-out vectors
_SCREENED_ERROR = 1 / 3
_FEWEST_UNSURE = 30
_MOST_EXTRA_TREES = 4
_STRETCHES, _FEWEST_STRETCHES = 40, 10  # of time, that a tree draws or leaves out whole
_PULL = 4.0  # rows' worth of evidence for equal weights


@dataclass(frozen=True)
class _Stage:
    """The cascade up to some level."""

    levels: list[Level]
    train: Flow  # held-out vectors
    valid: Flow | None
    score: float = math.nan


def fit_bag(recipe: Recipe, job: BagJob[Cascade]) -> SelfValidated[Cascade]:
    ungrouped = replace(job.train, group=None)
    if job.train.group is None and job.train.times is not None:
        # A tree that had seen a row's neighbours in time would know more than it can of later rows.
        stretches = time_stretches(job.train.times, _STRETCHES)
        if stretches.max() >= _FEWEST_STRETCHES:
            job = replace(job, train=replace(job.train, group=stretches))
    if job.previous and job.previous.fingerprint == _fingerprint(ungrouped, recipe):
        job = replace(job, train=ungrouped)  # an earlier format held such rows out apart
    return _Fit(recipe, job).run()


class _Fit:
    def __init__(self, recipe: Recipe, job: BagJob[Cascade]) -> None:
        self.recipe, self.job, self.task = recipe, job, job.task
        fingerprint, size = _fingerprint(job.train, recipe), objective.vector_size(job.task)
        if job.previous is not None and job.previous.fingerprint != fingerprint:
            raise InputError(
                "warm_start adds levels to a cascade, which needs the rows, n_folds and "
                "shared_folds that it was fitted with. Pass those, or set warm_start=False."
            )
        _require_room(recipe, len(job.train), size, has_classes(job.task))
        encoder, grains = self._encode()
        floor = _COUNT_FLOOR if job.task.has_log_link else _VOTE_FLOOR
        link = objective.link_of(job.task)
        self.empty = Cascade(encoder, [], False, size, job.task.n_outputs, link, floor, fingerprint)
        valid = None
        if job.valid is not None:
            valid = Flow.start(encoder, encoder.transform(job.valid.own_table()), size)
        self.start = _Stage([], Flow.start(encoder, grains, size), valid)

    def run(self) -> SelfValidated[Cascade]:
        best = self._grow(self._replay())
        if final := self.recipe.final:
            best = self._add_level(best, final, self.job.deadline, is_final=True) or best
        cascade = replace(self.empty, levels=best.levels, has_final=bool(final))
        importances = column_importances(cascade, self.job.train.table.layout)
        return SelfValidated(cascade, cascade.raw(best.train), importances)

    def _encode(self) -> tuple[Encoder, list[Columns]]:
        job, scan = self.job, self.recipe.scan
        if job.previous is not None and isinstance(encoder := job.previous.encoder, ScanEncoder):
            holdout = holdout_of(job.task, job.train, encoder.scan.n_folds, job.seed)
            return encoder, encoder.transform(job.train.own_table(), holdout)
        if job.previous is None and scan is not None:
            deadline = job.deadline.share(_SCAN_TIME_SHARE)
            return ScanEncoder.fit(scan, job.task, job.train, job.seed, deadline)
        slots = screened_slots(job.train, self.recipe.max_columns)
        if job.previous is not None and isinstance(job.previous.encoder, TableEncoder):
            numbers = job.previous.encoder.numbers
            slots = np.unique(numbers.columns) if isinstance(numbers, Binner) else slots
        encoder, grains = TableEncoder.fit(job.train, slots, self.recipe.binning, job.seed)
        before = job.previous.encoder if job.previous else encoder
        if not isinstance(before, TableEncoder) or not np.array_equal(
            _bins_of(encoder), _bins_of(before)
        ):
            raise InputError("warm_start keeps the bins. Restore n_bins and binning.")
        return encoder, grains

    def _replay(self) -> _Stage:
        """The held-out vectors of the levels that a warm start keeps."""
        stage, previous = self.start, self.job.previous
        for level in previous.levels[: previous.effort["levels"]] if previous else []:
            stage = self._through(stage, level)
        return stage

    def _through(self, stage: _Stage, level: Level) -> _Stage:
        flow = stage.train.screened(level.screen)
        seeds = self._seeds(len(stage.levels), len(level.learners))
        holdouts = self._holdouts(self.job.train.take(flow.rows), seeds)
        vectors = level.vectors(flow.inputs(level.binner), holdouts)
        return self._extend(stage, level, flow.past(level, vectors))

    def _next_level(self, stage: _Stage, deadline: Deadline) -> _Stage | None:
        """From the checkpoint, if an earlier attempt got this far."""
        number, encoder = len(stage.levels), self.empty.encoder
        checkpoint = self.job.checkpoint.branch(number)
        if (state := checkpoint.load()) is not None:
            width = encoder.width(grain_of(number, encoder.n_grains))
            n_before = len(stage.levels[-1].learners) if number else 0
            return self._through(
                stage, Level.from_state(state, width, n_before, self.empty.vector_size)
            )
        grown = self._add_level(stage, self.recipe.learners, deadline)
        if grown is not None and not deadline.cancelled:
            checkpoint.save(grown.levels[-1].to_state)
        return grown

    def _grow(self, stage: _Stage) -> _Stage:
        recipe, job, best, seconds = self.recipe, self.job, stage, 0.0
        deadline = job.deadline.share(0.7 if recipe.final else 1)
        while len(stage.levels) < (job.effort["levels"] if job.effort else recipe.max_levels):
            if stage.levels and deadline.earlier(seconds).passed:
                break
            started = now()
            if (grown := self._next_level(stage, deadline)) is None:
                break
            stage, seconds = grown, now() - started
            needed = best.score + recipe.min_gain * abs(best.score)
            if stage.score > needed or math.isnan(needed):
                best = stage
            elif len(stage.levels) - len(best.levels) >= (recipe.patience or math.inf):
                break
        return best

    def _add_level(
        self, stage: _Stage, plans: list[Any], deadline: Deadline, *, is_final: bool = False
    ) -> _Stage | None:
        """None if screening leaves too few rows, or the fit was stopped."""
        recipe, number = self.recipe, len(stage.levels)
        screen = self._screen(stage.train) if recipe.screening and number and not is_final else None
        flow = stage.train.screened(screen)
        if screen is not None and len(flow.rows) < _FEWEST_UNSURE:
            return None
        sample = self.job.train.take(flow.rows)
        binner = Binner.fit(flow.flat_vectors, recipe.binning) if number else None
        seeds = self._seeds(number, len(plans))
        inputs, holdouts = flow.inputs(binner), self._holdouts(sample, seeds)
        corrects = recipe.residual and number > 0 and not is_final
        targets = targets_of(self.task, sample)
        if corrects:
            targets = vector_targets(sample.y - flow.result[flow.rows], sample.weight)
        more_trees = min(len(self.job.train) / len(sample), _MOST_EXTRA_TREES)
        if more_trees > 1 or quantile_of(self.task) is not None:
            plans = [_adapted(plan, more_trees, quantile_of(self.task)) for plan in plans]
        deadline = deadline.share(_GROWING_TIME_SHARE).branch(number)
        learners = _grow_learners(plans, seeds, inputs, targets, holdouts, deadline)
        if number and not is_final and deadline.cancelled:
            return None
        equal = np.full(len(plans), 1 / len(plans), np.float32)
        level = Level(binner, learners, equal, screen, corrects)
        vectors = level.vectors(inputs, holdouts)
        if recipe.weighted and quantile_of(self.task) is None:
            level = replace(level, weights=_best_weights(vectors, targets, equal))
        return self._extend(stage, level, flow.past(level, vectors))

    def _extend(self, stage: _Stage, level: Level, train: Flow) -> _Stage:
        job, valid = self.job, stage.valid and stage.valid.through(level)
        score, sample = math.nan, job.valid or job.train
        if job.effort is None:
            raw = self.empty.raw(valid or train)
            if self.recipe.calibrate and isinstance(self.task, Classification):
                raw = raw / fit_temperature(self.task, raw, sample)
            score = job.score(raw)
        job.record("level", len(stage.levels) + 1, math.nan, score)
        return _Stage([*stage.levels, level], train, valid, score)

    def _seeds(self, level: int, n_learners: int) -> list[int]:
        rng = np.random.default_rng([self.job.seed, level])
        return [int(seed) for seed in rng.integers(2**30, size=n_learners)]

    def _holdouts(self, sample: Sample, seeds: list[int]) -> list[Holdout]:
        """Return one for each learner's seed."""
        plan = partial(holdout_of, self.task, sample, self.recipe.n_folds)
        if self.recipe.shared_folds:
            return [plan(self.job.seed)] * len(seeds)
        return [plan(seed) for seed in seeds]

    def _screen(self, flow: Flow) -> float | None:
        sample = self.job.train.take(flow.rows)
        return screening_confidence(flow.result[flow.rows], sample)


def _adapted(plan: Any, more_trees: float, quantile: float | list[float] | None) -> Any:
    if not isinstance(plan, ForestPlan):
        return plan
    return replace(plan, n_trees=round(plan.n_trees * more_trees), quantile=quantile)


def _grow_learners(
    plans: list[Any],
    seeds: list[int],
    inputs: Inputs,
    targets: TreeTargets,
    holdouts: list[Holdout],
    deadline: Deadline,
) -> list[Forest | Outside]:
    """Here one after another, each on all cores; on a cluster side by side."""
    remote = cluster.current()

    def grow(i: int) -> Forest | Outside:
        if not isinstance(plans[i], ForestPlan):
            return Outside.fit(plans[i], inputs.values, targets, holdouts[i], seeds[i])
        turns_left = -(-(len(plans) - i) // (remote.n_cores if remote else 1))
        share = deadline.share(1 / turns_left).branch(i)
        work = partial(Forest.grow, plans[i], inputs.columns, targets, holdouts[i], seeds[i], share)
        return work() if deadline.ledger else cluster.call(work)  # a ledger cannot travel back

    return list(cluster.in_order(grow, range(len(plans))))


def screening_confidence(vectors: Floats, sample: Sample) -> float | None:
    """The lowest confidence above which rows err at under a third of the level's rate
    (Pang et al., 2018)."""
    confidence = vectors.max(axis=1)
    order = np.argsort(-confidence, kind="stable")
    weight = sample.weight[order].astype(np.float64)
    errors = np.cumsum((vectors.argmax(axis=1) != sample.y)[order] * weight) / np.cumsum(weight)
    ends_a_tie = np.diff(confidence[order], append=-1) != 0
    safe = np.flatnonzero(ends_a_tie & (errors <= _SCREENED_ERROR * errors[-1]))
    return float(confidence[order[safe[-1]]]) if len(safe) else None


def _best_weights(vectors: Floats, targets: TreeTargets, equal: Floats) -> Floats:
    """Least squares, with no weight below zero and a pull towards equal ones.

    The overall scale is left free and then divided out, as calibration sets it later.
    """
    n_rows, n_learners, size = vectors.shape
    rows = np.arange(0, n_rows, 1 + vectors.size // 2_000_000)
    y = targets.vectors[rows] if len(targets.vectors) else targets.labels[rows, None] == range(size)
    stacked = np.concatenate([vectors[rows], y[:, None]], axis=1, dtype=np.float64)
    stacked -= np.average(stacked, axis=0, weights=targets.weight[rows])
    products = np.einsum("r,rik,rjk->ij", targets.weight[rows], stacked, stacked)
    pull = _PULL * products[-1, -1] / len(rows) + 1e-12 * (1 + products.trace())
    root = np.linalg.cholesky(products[:-1, :-1] + pull * np.eye(n_learners)).T
    weights = nnls(root, np.linalg.solve(root.T, products[-1, :-1] + pull * equal))[0]
    return (weights / weights.sum()).astype(np.float32) if weights.any() else equal


def _require_room(recipe: Recipe, n_rows: int, size: int, has_pure_leaves: bool) -> None:
    """For the first level. Classes need far fewer leaves than numbers do."""
    needed = 5.0 * 4 * n_rows * size * len(recipe.learners)  # class vectors, in their copies
    for plan in recipe.learners:
        if isinstance(plan, ForestPlan):
            per_leaf = max(plan.min_samples_leaf, 4 if has_pure_leaves else 1)
            leaves = min(0.63 * n_rows / per_leaf, 2.0 ** min(plan.max_depth or 64, 64))
            values = 0 if has_pure_leaves and plan.min_samples_leaf == 1 else 4 * size
            needed += plan.n_trees * (recipe.n_folds or 1) * leaves * (12 + values)
    require_memory(needed, "A level of forests", "Lower n_trees, or raise min_samples_leaf.")


def _fingerprint(sample: Sample, recipe: Recipe) -> int:
    """Return a checksum of all that decides which rows a tree has seen."""
    table, checksum = sample.own_table(), (recipe.n_folds or 0) + (not recipe.shared_folds) * 2**31
    numbers = table.numbers.data if table.layout.sparse else table.numbers
    for part in (numbers, table.codes, sample.y, sample.weight, sample.group):
        if part is not None:
            checksum = zlib.crc32(np.ravel(part).data, checksum)
    return checksum


def _bins_of(encoder: TableEncoder) -> Floats:
    numbers = encoder.numbers
    own = numbers.centres if isinstance(numbers, Binner) else numbers.steps
    return np.r_[encoder.categories.centres, own]
