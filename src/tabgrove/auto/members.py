"""Training one member of the blend on the folds of a plan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tabgrove.auto.blend import Blend
from tabgrove.auto.entries import Entry
from tabgrove.auto.portfolio import Candidate
from tabgrove.errors import TrainingError
from tabgrove.fitting import bagging
from tabgrove.fitting.family import PILOT_SHARE, Family, FitPlan
from tabgrove.fitting.jobs import BagResult, Resources
from tabgrove.inputs.searched import SearchedColumns
from tabgrove.runtime.clock import now
from tabgrove.runtime.threads import thread_budget

# It gives a candidate's family for a plan, sized for so many seconds of all the cores.
FamilyFor = Callable[[FitPlan[Blend], Candidate, float], Family[Any]]


def train_member(
    candidate: Candidate,
    family_for: FamilyFor,
    plan: FitPlan[Blend],
    columns: Sequence[SearchedColumns] | None,
    share_of_cores: float,
) -> Entry:
    """Return its entry, with its bags or the reason why it has none. `columns` are by fold."""
    entry, started, deadline = Entry(candidate), now(), plan.resources.deadline
    jobs = [replace(job, seed=candidate.seed_for(job.seed)) for job in plan.jobs]
    if columns is not None:
        jobs = [replace(job, columns=found) for job, found in zip(jobs, columns, strict=True)]
    if (most := candidate.most_rows) is not None:
        jobs = [replace(job, train=job.train.thinned_by_class(most)) for job in jobs]
    try:
        family = family_for(plan, candidate, deadline.seconds_left() * share_of_cores)
        bags = _fit(entry, family, replace(plan, jobs=jobs))
        if any(bag.raw is not None and not np.isfinite(bag.raw).all() for bag in bags):
            raise TrainingError("its predictions are not finite.")
    except Exception as error:  # whatever it is, the other members may still serve
        entry.status, entry.error = f"failed: {error}", error
    else:
        entry.bags = {bag.job.fold: bag for bag in bags}
    entry.seconds = deadline.settle(round(1000 * (now() - started))) / 1000
    return entry


def _fit(entry: Entry, family: Family[Any], plan: FitPlan[Any]) -> list[BagResult[Any]]:
    own = plan.resources
    if own.deadline.end < math.inf:
        family.warm_up()
    threads = min(own.threads, family.most_threads() or own.threads)
    is_capped, monitor = threads < own.threads, own.monitor.of_member(entry.candidate.name)
    own = Resources(threads, own.deadline.apart(), monitor, own.checkpoint)
    pilot = replace(plan.jobs[0], deadline=own.deadline.share(PILOT_SHARE).branch("pilot"))
    with thread_budget(threads, apart=is_capped):
        entry.fitter, bags = bagging.fit_family(family, replace(plan, pilot=pilot, resources=own))
    return bags
