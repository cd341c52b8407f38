"""Fitting one bag, once the penalties and the number of columns are settled."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.fitting.jobs import BagJob
from tabgrove.inputs.crosses import Cross, slots_to_cross
from tabgrove.linear.basis import Basis
from tabgrove.linear.lasso import entry_order
from tabgrove.linear.model import LinearModel
from tabgrove.linear.monotone import solve_monotone
from tabgrove.linear.settings import LinearSettings
from tabgrove.linear.solver import USUAL_PENALTIES, WEAK_PENALTY, Penalties, Solver
from tabgrove.linear.tails import trusting_tails
from tabgrove.model.bags import predict_raw
from tabgrove.runtime.clock import Deadline
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.targets.samples import Sample

_MOST_CURVES = 100
_MOST_CROSS_WEIGHTS = 600_000
_MOST_CELLS, _FEWEST_ROWS = 2e7, 2000  # of a bag's terms; more rows add little to so few weights
_TOLERANCE = 2e-5


@dataclass(frozen=True)
class Recipe:
    """What all bags share."""

    settings: LinearSettings
    is_cyclic: Ints  # by number slot: the parts of a date that come round again, and get no slope
    directions: Ints | None = None  # by number slot

    def rows_of(self, sample: Sample) -> Sample:
        layout = sample.table.layout
        n_crosses = len(slots_to_cross(layout, self.settings.category_crosses))
        n_numbers = len(layout.number_sources)
        width = n_numbers + 4 * min(n_numbers, _MOST_CURVES) + 2 * (len(layout.n_codes) + n_crosses)
        return sample.thinned(max(_FEWEST_ROWS, int(_MOST_CELLS / width)))

    def ranked_slots(self, sample: Sample, most: int | None) -> Ints:
        """Return the number slots, with the most useful first if only some will be used."""
        slots = np.arange(len(self.is_cyclic))
        needs_order = len(slots) > min(most or len(slots), _MOST_CURVES)
        return entry_order(sample, slots) if needs_order else slots

    def crosses(self, sample: Sample, n_outputs: int) -> list[Cross]:
        found, room = [], _MOST_CROSS_WEIGHTS // n_outputs
        for slots in slots_to_cross(sample.table.layout, self.settings.category_crosses):
            cross = Cross.learn(slots, sample.table, sample.rows, FEWEST_ROWS, sample.people)[0]
            if (room := room - cross.n_codes) < 0:
                break
            found.append(cross)
        return found

    def basis(self, sample: Sample, slots: Ints, crosses: list[Cross]) -> Basis:
        is_cyclic = self.is_cyclic[slots] > 0
        curved = slots[:_MOST_CURVES] if self.settings.curves else slots[is_cyclic]
        return Basis.fit(sample.table, sample.rows, np.sort(slots[~is_cyclic]), curved, crosses)

    def fit(self, penalties: Penalties, most: int | None, job: BagJob[LinearModel]) -> LinearModel:
        sample = self.rows_of(job.train)
        if job.previous is not None:
            solver = Solver(job.task, sample, job.previous.basis, job.previous.weights)
        else:
            slots, crosses = (
                self.ranked_slots(sample, most),
                self.crosses(sample, job.task.n_outputs),
            )
            solver = Solver(job.task, sample, self.basis(sample, slots[:most], crosses))
        cautious = None
        if penalties["slopes"] <= WEAK_PENALTY:
            usual = {**penalties, "slopes": USUAL_PENALTIES["slopes"]}
            cautious = self._solved(solver, usual, job.deadline)
        model = LinearModel(solver.basis, self._solved(solver, penalties, job.deadline), cautious)
        if not len(model.fragile_slots):
            model = replace(model, cautious=None)
        if job.task.kind == "regression" and not job.task.has_log_link:
            model = trusting_tails(model, sample)
        score = math.nan
        if job.valid is not None:
            score = job.score(predict_raw([model], job.valid.table, job.valid.rows))
        job.record("solved", 1, math.nan, score)
        return model

    def _solved(self, solver: Solver, penalties: Penalties, deadline: Deadline) -> Floats:
        if self.directions is None:
            solver.solve(penalties, _TOLERANCE, deadline)
        else:
            solve_monotone(solver, self.directions, penalties, _TOLERANCE, deadline)
        return solver.weights.copy()
