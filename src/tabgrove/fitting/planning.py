"""From the rows and the settings to the job of each bag."""

from dataclasses import replace

import numpy as np

from tabgrove.fitting.continuing import has_lasting_folds
from tabgrove.fitting.family import Family
from tabgrove.fitting.jobs import BagJob, seed_of
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import TrainingRows
from tabgrove.fitting.validation import Validation
from tabgrove.model.bags import Model
from tabgrove.model.fitted import Fitted
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.targets.scoring import make_stopping_score


def plan_jobs(
    rows: TrainingRows,
    family: Family[Model],
    options: FitOptions,
    seed: int,
    checkpoint: Checkpoint,
    previous: Fitted[Model] | None = None,
) -> list[BagJob[Model]]:
    n_rows, task = int(np.count_nonzero(rows.everything.weight)), rows.task
    n_bags = family.default_bags(n_rows) if options.n_bags == "auto" else options.n_bags
    setting = "auto" if options.validation == "random" else options.validation
    is_inside = family.validates_itself and setting == "auto" and rows.times is None
    validation = Validation(
        None if is_inside else setting,
        n_bags=len(previous.bags) if previous else n_bags,
        bags_are_free=options.n_bags == "auto",
        times=rows.times,
        time_column=rows.time_name,
        is_lasting=has_lasting_folds(rows, options, previous),
    )
    validation = family.adjust_folds(validation, n_rows, checkpoint.branch("folds"))
    folds = validation.folds(rows, seed)
    jobs: list[BagJob[Model]] = []
    for number, (part, held_out) in enumerate(folds):
        score = make_stopping_score(options.scoring, task, held_out or part)
        jobs.append(BagJob(task, part, held_out, score, seed_of(seed, number), number))
    if previous is None:
        return jobs
    return [replace(job, previous=bag) for job, bag in zip(jobs, previous.bags, strict=False)]


def will_refit(rows: TrainingRows, options: FitOptions, jobs: list[BagJob[Model]]) -> bool:
    """Tell whether the bags are to be trained again, on the rows that they held out too."""
    is_wanted = rows.timeline is not None if options.refit == "auto" else options.refit
    return is_wanted and rows.valid is None and any(job.valid is not None for job in jobs)
