"""One model per fold, trained side by side, with predictions for the rows that each held out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.model.bags import BagJob, BagModel, FitBag, SelfValidated, predict_raw
from tabgrove.model.explanation import shuffle_effects
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline, Pages
from tabgrove.runtime.progress import Monitor
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.targets.samples import Sample


@dataclass(frozen=True)
class Bag:
    job: BagJob
    member: BagModel
    raw: Floats | None  # the outputs for `held_out`
    effects: Floats  # [original columns], see `shuffle_effects`

    @property
    def held_out(self) -> Ints:
        """A member that holds out rows inside itself has outputs for its training rows."""
        return (self.job.valid or self.job.train).rows

    def refit_job(self, train: Sample) -> BagJob:
        return replace(self.job, train=train, valid=None, effort=self.member.effort)


@dataclass(frozen=True)
class Run:
    """Where and for how long some bags are fitted, and who hears of it."""

    threads: int
    deadline: Deadline
    monitor: Monitor
    checkpoint: Checkpoint
    restore: Callable[[dict[str, Any]], BagModel]  # from a member's state

    @property
    def n_cores(self) -> int:
        return self.threads if (remote := cluster.current()) is None else remote.n_cores

    def part(self, name: str, share: float = 1) -> Run:
        deadline, checkpoint = self.deadline.share(share).branch(name), self.checkpoint.branch(name)
        return replace(self, deadline=deadline, checkpoint=checkpoint)


def fit_bags(fit_bag: FitBag, jobs: Sequence[BagJob], run: Run) -> list[Bag]:
    """Share the time among the jobs. Those whose turn comes too late are left out."""
    n_cores = run.n_cores
    is_remote = cluster.current() is not None and len(jobs) > 1  # a lone cascade sends its forests

    def fit_one(index: int) -> Bag | None:
        own = run.part(str(index))
        job = replace(jobs[index], deadline=own.deadline, checkpoint=own.checkpoint.branch("work"))
        share = 0.93 / (-(-len(jobs) // n_cores) - index // n_cores)
        try:
            bag = _kept_or_fitted(fit_bag, job, index, share, own, is_remote)
        except cluster.Abandoned:
            return None
        except BaseException:
            run.deadline.cancel()  # or the other threads would train on to their end
            raise
        if bag is not None:
            run.monitor.finish_job()
        return bag

    try:
        bags = [bag for bag in cluster.side_by_side(fit_one, range(len(jobs))) if bag is not None]
    except BaseException:
        run.deadline.cancel()
        raise
    if not bags:
        raise KeyboardInterrupt  # every remote task was abandoned
    return bags


def out_of_fold(bags: Sequence[Bag], n_rows: int, n_outputs: int) -> Floats:
    """The mean raw output of the members that held each row out; NaN where none did."""
    total, count = np.zeros((n_rows, n_outputs)), np.zeros((n_rows, 1), np.float32)
    for bag in bags:
        if bag.raw is not None:
            total[bag.held_out] += bag.raw
            count[bag.held_out] += 1
    count[count == 0] = np.nan
    return np.divide(total, count, out=total)


def importances_of(bags: Sequence[Bag]) -> Floats:
    effects = np.sum([bag.effects for bag in bags], axis=0)
    return np.asarray(effects / (effects.sum() or 1.0))


def _kept_or_fitted(
    fit_bag: FitBag, job: BagJob, index: int, share: float, run: Run, is_remote: bool
) -> Bag | None:
    tell = partial(run.monitor.record, index, job.effort is not None)
    if (state := run.checkpoint.load()) is not None:
        found = run.restore(state["member"]), state["raw"], state["effects"]
        records, pages = state["records"], state["pages"]
    elif job.deadline.passed and index > 0:
        return None
    elif is_remote:
        away = replace(job, checkpoint=Checkpoint())
        found, records, pages = cluster.call(partial(_fit, fit_bag, away, share), job.deadline)
    else:
        found, records, pages = _fit(fit_bag, job, share, tell)
    if state is not None or is_remote:
        for record in records:
            tell(*record)
        if job.deadline.ledger is not None:
            job.deadline.ledger.pages.update(pages)
    if state is None and not job.deadline.cancelled:
        plain = {"raw": found[1], "effects": found[2], "records": records, "pages": pages}
        run.checkpoint.save(lambda: {"member": found[0].to_state(), **plain})
    return Bag(job, *found)


def _fit(
    fit_bag: FitBag, job: BagJob, share: float, tell: Callable[..., None] | None = None
) -> tuple[tuple[BagModel, Floats | None, Floats], list[Any], Pages]:
    """The member with its appraisal, what it reported, and what the clock told it."""
    records, ledger = [], job.deadline.ledger

    def record(*values: Any) -> None:
        records.append(values)
        if tell is not None:
            tell(*values)

    member = fit_bag(replace(job, deadline=job.deadline.share(share), record=record))
    found, pages = _appraise(job, member), {}
    if ledger is not None:
        pages = {
            k: v for k, v in list(ledger.pages.items()) if f"{k}/".startswith(f"{ledger.name}/")
        }
    return found, records, pages


def _appraise(
    job: BagJob, fitted: BagModel | SelfValidated
) -> tuple[BagModel, Floats | None, Floats]:
    raw: Floats | None
    if isinstance(fitted, SelfValidated):
        member, raw, effects = fitted.member, fitted.train_raw, fitted.effects
    else:
        member, raw, effects = fitted, None, None
    if job.valid is not None:
        raw = predict_raw([member], job.valid.table, job.valid.rows)
    if effects is None:
        effects = shuffle_effects(
            lambda table: job.task.respond(predict_raw([member], table)),
            job.train if job.valid is None or len(job.valid) < 30 else job.valid,
            np.random.default_rng(job.seed),
            hurry=job.deadline.passed,
        )
    return member, raw, effects
