"""One model per fold, trained side by side, with predictions for the rows that each held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Self

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.fitting.family import Family, FitPlan, Fitter
from tabgrove.fitting.jobs import BagJob, BagResult, FitBag, Resources, SelfValidated
from tabgrove.model.bags import Model, main_columns, predict_raw
from tabgrove.model.explanation import shuffle_effects
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Pages
from tabgrove.runtime.progress import Figures, Record
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.storage.state import State

_TRAINING_SHARE = 0.93  # of a bag's time; the rest goes to its held-out outputs


def fit_family(
    family: Family[Model], plan: FitPlan[Model]
) -> tuple[Fitter[Model], list[BagResult[Model]]]:
    """Let the family do its shared work, and then fit every job of the plan."""
    fitter = family.fitter(plan)
    return fitter, fit_bags(fitter.fit_bag, family, plan.jobs, plan.resources)


def fit_bags(
    fit_bag: FitBag[Model], family: Family[Model], jobs: Sequence[BagJob[Model]], shared: Resources
) -> list[BagResult[Model]]:
    """Share the time among the jobs. Those whose turn comes too late are left out."""
    n_cores, on_gpu = shared.n_cores, family.trains_on_gpu()
    # A lone cascade stays here and sends its forests. A lone network may find no GPU here.
    is_remote = cluster.current() is not None and (len(jobs) > 1 or on_gpu)

    def fit_one(index: int) -> BagResult[Model] | None:
        own = shared.part(str(index))
        job = replace(jobs[index], deadline=own.deadline, checkpoint=own.checkpoint.branch("work"))
        tell = partial(shared.monitor.record, index, job.effort is not None)
        share = _TRAINING_SHARE / turns_left(index, len(jobs), n_cores)
        if (state := own.checkpoint.load()) is not None:
            model = family.load_model(
                state.pop("member"), job.train.table.layout, job.task.n_outputs
            )
            outcome = _Outcome(model, **state).replayed(job, tell)
        elif job.deadline.passed and index > 0:
            return None
        elif is_remote:
            work = partial(_fit, fit_bag, replace(job, checkpoint=Checkpoint()), share, None)
            prepare = family.warm_up if job.deadline.end < math.inf else None  # for a new worker
            outcome = cluster.call(work, job.deadline, prepare, on_gpu=on_gpu).replayed(job, tell)
        else:
            outcome = _fit(fit_bag, job, share, tell)
        if state is None and not job.deadline.cancelled:
            own.checkpoint.save(outcome.to_state)
        shared.monitor.finish_job()
        return BagResult(job, outcome.model, outcome.raw, outcome.effects)

    def fit_or_stop_all(index: int) -> BagResult[Model] | None:
        try:
            return fit_one(index)
        except cluster.Abandoned:
            return None
        except BaseException:
            shared.deadline.cancel()  # or the other threads would train on to their end
            raise

    try:
        results = cluster.side_by_side(fit_or_stop_all, range(len(jobs)))
    except BaseException:
        shared.deadline.cancel()
        raise
    if not any(results):
        raise KeyboardInterrupt  # every remote task was abandoned
    return list(filter(None, results))


def turns_left(index: int, n_jobs: int, n_at_once: int) -> int:
    """Count the turns that share the remaining time, from that of job `index` on."""
    return -(-n_jobs // n_at_once) - index // n_at_once


def out_of_fold(bags: Sequence[BagResult[Model]], n_rows: int, n_outputs: int) -> Floats:
    """Average the raw outputs of the bags that held each row out. Other rows get NaN."""
    total, count = np.zeros((n_rows, n_outputs)), np.zeros((n_rows, 1), np.float32)
    for bag in bags:
        if bag.raw is not None:
            total[bag.held_out] += bag.raw
            count[bag.held_out] += 1
    count[count == 0] = np.nan
    return np.divide(total, count, out=total)


def importances_of(bags: Sequence[BagResult[Model]]) -> Floats:
    effects = np.sum([bag.effects for bag in bags], axis=0)
    return np.asarray(effects / (effects.sum() or 1.0))


@dataclass(frozen=True)
class _Outcome(Generic[Model]):
    """All that comes back of a job, whether from this thread, a cluster or a checkpoint."""

    model: Model
    raw: Floats | None
    effects: Floats
    records: list[tuple[str, int, float, float, Figures | None]]  # what it reported
    pages: Pages  # what the clock told it

    def replayed(self, job: BagJob[Model], tell: Record) -> Self:
        """Enter work that was done elsewhere into this fit's history and ledger."""
        for record in self.records:
            tell(*record)
        if job.deadline.ledger is not None:
            job.deadline.ledger.pages.update(self.pages)
        return self

    def to_state(self) -> State:
        others = {name: value for name, value in vars(self).items() if name != "model"}
        return {"member": self.model.to_state(), **others}


def _fit(
    fit_bag: FitBag[Model], job: BagJob[Model], share: float, tell: Record | None
) -> _Outcome[Model]:
    records, ledger = [], job.deadline.ledger

    def record(
        stage: str, step: int, loss: float, score: float, others: Figures | None = None
    ) -> None:
        records.append((stage, step, loss, score, others))
        if tell is not None:
            tell(*records[-1])

    found = fit_bag(replace(job, deadline=job.deadline.share(share), record=record))
    model = found.model if isinstance(found, SelfValidated) else found
    raw, effects = (
        (found.train_raw, found.effects) if isinstance(found, SelfValidated) else (None, None)
    )
    if job.valid is not None:
        raw = predict_raw([model], job.valid.table, job.valid.rows)
    if effects is None:
        effects = shuffle_effects(
            lambda table: job.task.respond(predict_raw([model], table)),
            job.train if job.valid is None or len(job.valid) < 30 else job.valid,
            main_columns(model, job.train.table.layout),
            np.random.default_rng(job.seed),
            hurry=job.deadline.passed,
        )
    return _Outcome(model, raw, effects, records, ledger.own_pages() if ledger else {})
