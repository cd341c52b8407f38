"""The blend's search for columns, once its first NODE is trained, for the members that follow."""

from concurrent.futures import Future
from functools import cache

import numpy as np

from tabgrove.auto.blend import Blend
from tabgrove.auto.entries import Entry
from tabgrove.auto.portfolio import SCOUT, SEARCHING, Candidate
from tabgrove.fitting import bagging
from tabgrove.fitting.family import FitPlan
from tabgrove.inputs.formulas import MINUS, Formula, learn_formulas
from tabgrove.inputs.residuals import Residuals
from tabgrove.inputs.searched import SearchedColumns, search_columns
from tabgrove.losses.base import LossSettings
from tabgrove.model.bags import predict_raw
from tabgrove.runtime.clock import Deadline
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.targets.given import Targets
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Regression

_CELLS_PER_CORE_SECOND, _SHARE_OF_TIME = 2e8, 0.03
_MOST_CELLS, _UNTIMED_CELLS = 1e9, 5e7
_FEWEST_ROWS, _MOST_ROWS, _MOST_OUTPUTS = 200, 40_000, 1_000_000
_FEWEST_GROUPS = 200
_MOST_NUMBERS = 500  # among more, the few pairs that could be tried would find nothing
_HARMLESS = 0.005  # the share of its score that the copy may lose, and still pass them on
_LEAST_OF_FOLDS = 0.5  # that must find something; fewer is luck


class ColumnSearch:
    """One member's residuals are searched, and its copy with the found columns tests them."""

    def __init__(self, plan: FitPlan[Blend], core_seconds: float) -> None:
        self._plan, self._core_seconds = plan, core_seconds
        self._ended = {name: Future[Entry]() for name in (SCOUT, SEARCHING)}
        self._found: list[SearchedColumns] | None = None

    def note_end(self, entry: Entry) -> None:
        """Take note of a member whose turn has ended, however that went. Others may be waiting."""
        if entry.candidate.name in self._ended:
            self._ended[entry.candidate.name].set_result(entry)

    def settle_on(self, found: SearchedColumns | None) -> None:
        """Give every member the columns that a race has found and tested."""
        self._found = None if found is None else [found] * len(self._plan.jobs)

    def columns_for(self, candidate: Candidate, deadline: Deadline) -> list[SearchedColumns] | None:
        """Return each fold's columns, or None if the member is to train without any."""
        if candidate.searched in (None, "from the race"):
            return self._found if candidate.searched else None
        if candidate.searched == "needs them":
            self._found = _search(self._plan, self._ended[SCOUT].result(), self._core_seconds)
            return self._found
        is_timed = self._core_seconds < np.inf  # and then it has no time to wait for the test
        if is_timed and not deadline.settle(self._ended[SEARCHING].done()):
            return None
        tested = (self._ended[name].result() for name in (SCOUT, SEARCHING))
        return self._found if are_harmless(*tested) else None


def are_harmless(without: Entry, with_them: Entry) -> bool:
    return not with_them.score < without.score - _HARMLESS * abs(without.score)


def search_against(
    plan: FitPlan[Blend], entry: Entry, sample: Sample, core_seconds: float
) -> SearchedColumns | None:
    """Search once, against the residuals that a member's first bag leaves on these rows."""
    if not _can_search(plan, entry) or len(sample) < _FEWEST_ROWS:
        return None
    found = _search_on(plan, _residuals_on(plan, entry, sample), core_seconds)
    return None if found is None else found[0]


@cache
def warm_up_search() -> None:
    """Load or compile the search's kernels, on a few made-up rows."""
    x, weight = np.random.default_rng(0).integers(6, size=(16, 3)), np.ones(16, np.float32)
    schema, targets = Schema.learn(frame := as_frame(x)), Targets(x[:, :1], None)
    task = Regression.learn(targets, weight, LossSettings())
    sample = Sample(schema.encode(frame), np.arange(16), task.encode(targets), weight)
    search_columns(schema, Residuals.of(task, sample, 0 * sample.y, sample.rows % 2, 2), 1e4)
    learn_formulas(sample, (Formula(0, MINUS, 1),), (0.0,) * 3, None)


def _search(
    plan: FitPlan[Blend], entry: Entry, core_seconds: float
) -> list[SearchedColumns] | None:
    """Search against the residuals of one member. Return None if there is nothing to find."""
    residuals = _residuals_of(plan, entry) if _can_search(plan, entry) else None
    return None if residuals is None else _search_on(plan, residuals, core_seconds)


def _can_search(plan: FitPlan[Blend], entry: Entry) -> bool:
    layout = plan.schema.layout
    return bool(entry.bags) and not layout.sparse and len(layout.number_sources) <= _MOST_NUMBERS


def _search_on(
    plan: FitPlan[Blend], residuals: Residuals, core_seconds: float
) -> list[SearchedColumns] | None:
    if len(residuals.sample) < _FEWEST_ROWS:
        return None
    most_cells = min(_MOST_CELLS, _CELLS_PER_CORE_SECOND * _SHARE_OF_TIME * core_seconds)
    found = search_columns(
        plan.schema, residuals, most_cells if core_seconds < np.inf else _UNTIMED_CELLS
    )
    if sum(map(bool, found)) < _LEAST_OF_FOLDS * len(found):
        return None
    return found if len(found) == len(plan.jobs) else found * len(plan.jobs)


def _residuals_of(plan: FitPlan[Blend], entry: Entry) -> Residuals | None:
    """Take the held-out outputs if the folds part the rows, and otherwise the training rows' own.

    Over time, or with the user's own validation rows, no fold holds out what another trains on.
    """
    task, bags = plan.pilot.task, list(entry.bags.values())
    most = min(_MOST_ROWS, _MOST_OUTPUTS // task.n_outputs)
    held_out = [job.valid.rows for job in plan.jobs if job.valid is not None]
    all_held_out = np.concatenate([np.zeros(0, np.int64), *held_out])
    are_apart = len(np.unique(all_held_out)) == len(all_held_out)
    if len(held_out) > 1 and are_apart and _train_on_the_rest(plan):
        raw = bagging.out_of_fold(bags, len(plan.train.table), task.n_outputs) / entry.temperature
        sample = plan.train.take(~np.isnan(raw[plan.train.rows, 0]))
        sample, folds = _one_of_each_group(sample).thinned(most), np.zeros(len(raw), np.int64)
        for fold, rows in enumerate(held_out):
            folds[rows] = fold
        return Residuals.of(task, sample, raw[sample.rows], folds[sample.rows], len(held_out))
    sample = bags[0].job.train
    if plan.pilot.valid is not None and plan.pilot.valid.table is sample.table:
        sample = sample.take(~np.isin(sample.rows, all_held_out))
    return None if len(sample) < _FEWEST_ROWS else _residuals_on(plan, entry, sample)


def _residuals_on(plan: FitPlan[Blend], entry: Entry, sample: Sample) -> Residuals:
    task, model = plan.pilot.task, next(iter(entry.bags.values())).model
    sample = _one_of_each_group(sample).thinned(min(_MOST_ROWS, _MOST_OUTPUTS // task.n_outputs))
    raw = predict_raw([model], sample.table, sample.rows)
    return Residuals.of(task, sample, raw, np.ones(len(sample), np.int64), 1)


def _train_on_the_rest(plan: FitPlan[Blend]) -> bool:
    """Tell whether each fold trains on all the rows that it does not hold out."""
    return all(len(job.train) + len(job.valid or ()) == len(plan.train) for job in plan.jobs)


def _one_of_each_group(sample: Sample) -> Sample:
    """One person's rows have alike residuals, which any column that tells people apart explains."""
    if sample.group is None or sample.n_groups < _FEWEST_GROUPS:
        return sample
    return sample.take(np.sort(np.unique(sample.group, return_index=True)[1]))
