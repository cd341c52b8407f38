"""The course of one fit, from its rows to a `Fitted`. The estimator supplies what differs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.fitting import bagging
from tabgrove.fitting.bagging import Bag, Run
from tabgrove.model.bags import BagJob, FitPlan, seed_of
from tabgrove.model.drift import Profile
from tabgrove.model.explanation import choose_background
from tabgrove.model.fitted import Fitted
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import monitoring
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.table.schema import Schema
from tabgrove.targets.samples import Sample
from tabgrove.targets.scoring import flatten_single, held_out_score, make_score
from tabgrove.targets.tasks import Regression, Task

if TYPE_CHECKING:
    from tabgrove.estimator.supervised import Estimator

_ROWS_AT_ONCE = 100_000
_INTERVAL_SECONDS = 0.25  # kept back from a regressor's time limit


@dataclass(frozen=True)
class Training:
    estimator: Estimator
    schema: Schema
    task: Task
    everything: Sample
    valid: Sample | None  # the user's own
    times: Floats | None
    previous: Fitted | None  # for a warm start

    @cached_property
    def train(self) -> Sample:
        return self.everything.weighted_rows()

    def open_checkpoint(self) -> Checkpoint:
        model = self.estimator
        if model.checkpoint is None:
            return Checkpoint()
        more = {"kind": type(model).__name__, "before": self.previous and self.previous.history}
        samples = filter(None, [self.everything, self.valid])
        return Checkpoint.open(model.checkpoint, model.get_params(deep=False) | more, samples)

    def run(self, deadline: Deadline, checkpoint: Checkpoint) -> tuple[Fitted, Floats]:
        """The model, and its out-of-fold predictions."""
        model, task, previous = self.estimator, self.task, self.previous
        seed = previous.seed if previous else checkpoint.branch("seed").kept(model._draw_seed())
        jobs = self._jobs(seed)
        validated = any(job.valid is not None for job in jobs)
        model._check_task(task, holds_out=validated or model._validates_itself)
        refits = model._refits() and validated and self.valid is None
        if isinstance(task, Regression):
            deadline = deadline.earlier(min(_INTERVAL_SECONDS, 0.1 * (model.time_limit or 0)))
        restore = partial(
            model._member_from_state, layout=self.schema.layout, n_outputs=task.n_outputs
        )
        with monitoring(
            type(model).__name__, len(jobs) * (1 + refits), verbose=model.verbose
        ) as log:
            run = Run(model._cores(), deadline, log, checkpoint, restore)
            pilot = replace(jobs[0], deadline=deadline.share(0.4).branch("pilot"))
            plan = FitPlan(self.schema, self.train, pilot, len(jobs), validated)
            first = run.part("bag", 0.5 if refits else 1)
            bags, fit_bag, resolved = model._fit_members(plan, jobs, first)
            raw = bagging.out_of_fold(bags, len(self._judged.table), task.n_outputs)
            if refits and not deadline.cancelled:
                again = [bag.refit_job(self.train) for bag in bags]
                refitted = bagging.fit_bags(fit_bag, again, run.part("refit"))
                bags = bags if deadline.cancelled else refitted
        fitted = self._concluded(bags, raw, resolved, log.history(), int(seed))
        if self.valid is not None:
            raw = np.full((len(self.everything), task.n_outputs), np.nan)
        predictions = np.empty((len(raw), len(task.baseline)))
        for start in range(0, len(raw), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            predictions[part] = task.respond(raw[part] / fitted.temperature)
        return fitted, flatten_single(predictions)

    @property
    def _judged(self) -> Sample:
        return self.valid or self.everything

    def _jobs(self, seed: int) -> list[BagJob]:
        model, task = self.estimator, self.task
        validation = model._plan_validation(self.times, len(self.train), self.previous)
        jobs = [
            BagJob(
                task, part, held, make_score(model.scoring, task, held or part), seed_of(seed, bag)
            )
            for bag, (part, held) in enumerate(
                validation.folds(task, self.everything, self.valid, seed)
            )
        ]
        if self.previous is None:
            return jobs
        return [replace(j, previous=m) for j, m in zip(jobs, self.previous.members, strict=False)]

    def _concluded(
        self,
        bags: list[Bag],
        raw: Floats,
        resolved: dict[str, Any],
        history: dict[str, list[Any]],
        seed: int,
    ) -> Fitted:
        """With all that the held-out rows teach."""
        held_out = self._judged.take(~np.isnan(raw[:, 0])[self._judged.rows]).weighted_rows()
        temperature = self.estimator._fit_temperature(self.task, raw[held_out.rows], held_out)
        calibrated = raw[held_out.rows] / temperature
        untouched = self.previous.members[len(bags) :] if self.previous else []
        fitted = Fitted(
            schema=self.schema,
            task=self.task,
            members=[bag.member for bag in bags] + untouched,
            temperature=temperature,
            importances=bagging.importances_of(bags),
            background=self.train.table.take(self.train.rows[:0]),
            history=history,
            resolved={"n_bags": len(bags) + len(untouched), **resolved},
            seed=seed,
            profile=Profile.of(self.train.table),
            score=held_out_score(self.task, calibrated, held_out),
        )
        fitted = self.estimator._conclude(fitted, held_out, calibrated)
        background = choose_background(fitted.predict, self.train, np.random.default_rng(seed))
        return replace(fitted, background=background)
