"""The rows of one bag, encoded as a network reads them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.fitting.jobs import BagJob
from tabgrove.inputs.categories import Levels
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.losses.objective import Objective, Rows, best_constant
from tabgrove.losses.ranking import Listwise
from tabgrove.model.bags import Model
from tabgrove.neural.settings import Schedule
from tabgrove.neural.shuffling import Shuffler
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task


@dataclass(frozen=True)
class BagRows:
    """A job's rows, as a network reads them."""

    task: Task
    sample: Sample
    encoder: InputEncoder
    train: Rows
    held_out: Floats | None  # the inputs of the validation rows
    shuffler: Shuffler

    @classmethod
    def of(
        cls,
        schedule: Schedule,
        job: BagJob[Model],
        encoder: InputEncoder | None,
        *,
        levels: Levels = "codes",
        largest_cross: int = 0,
    ) -> Self:
        """Encode a job's rows, with the `encoder` of a model that goes on, or else a new one."""
        train, rng = job.train, np.random.default_rng(job.seed)
        if encoder is None:
            encoder = InputEncoder.fit(
                job.real_rows or train,
                schedule.scaling,
                levels=levels,
                max_columns=schedule.max_columns,
                largest_cross=largest_cross,
                columns=job.columns,
            )
        rows = train.with_inputs(job.training_inputs(encoder, rng))
        held_out = None if job.valid is None else encoder.transform_rows(job.valid)
        reads_queries = isinstance(job.task.loss, Listwise) or schedule.loss_fn is not None
        shuffler = Shuffler(
            len(train),
            schedule.batch_size,
            rng,
            query=train.query if reads_queries else None,
            in_blocks=train.table.is_on_disk,
            n_steps=schedule.steps_per_epoch,
        )
        return cls(job.task, train, encoder, rows, held_out, shuffler)

    @property
    def rng(self) -> np.random.Generator:
        return self.shuffler.rng

    @property
    def objective(self) -> Objective:
        return self.task.objective(is_soft=self.sample.y.ndim == 2)

    def best_constant(self) -> Floats:
        return best_constant(self.objective, self.train)
