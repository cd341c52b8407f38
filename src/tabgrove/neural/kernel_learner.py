"""Training whose steps run in kernels, many to a call, so that Python's lock stays free."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from tabgrove.arrays import Array, Arrays, Floats, Ints
from tabgrove.losses.objective import Objective, Rows
from tabgrove.neural.loop import Learner
from tabgrove.neural.settings import Schedule
from tabgrove.neural.shuffling import Shuffler
from tabgrove.neural.updates import FlatWeights, Parameters
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.teams import Team, in_team
from tabgrove.runtime.threads import map_tasks
from tabgrove.storage.state import State

MOST_PARTS = 4  # of a batch, each with its own gradients; fixed, so that sums are reproducible
_WORK_PER_STRETCH = 2e9  # weights times rows; up to a tenth of a second
_ROWS_LIKE_AN_UPDATE = 16
_ROWS_PER_SLICE = 4096
_KEPT_BETWEEN_EPOCHS = ("weights", "means", "squares", "average")


class TrainingRows(Protocol):
    @property
    def train(self) -> Rows: ...
    @property
    def objective(self) -> Objective: ...
    @property
    def shuffler(self) -> Shuffler: ...


class Stretch(NamedTuple):
    """The steps between two looks at the clock."""

    rows: Rows
    objective: Objective
    parameters: Parameters
    order: Ints
    cuts: Ints  # step `i` learns from the rows `order[cuts[i] : cuts[i + 1]]`
    steps_before: int
    rate_factors: Floats  # [steps] float64
    losses: Floats  # [parts] float64, summed over the rows


class KernelLearner(Learner):
    """A family adds the kernel that runs a stretch, and `predict`."""

    def __init__(
        self,
        schedule: Schedule,
        rows: TrainingRows,
        start: Arrays,
        *,
        n_parts: Mapping[str, int],
        most_threads: int,
        work_per_row: int,  # in multiply-adds of the forward pass, roughly
    ) -> None:
        self.rows, self._most_threads, self._n_steps = rows, most_threads, 0
        decay = schedule.average_decay(rows.shuffler.n_batches)
        self._rate_curve = schedule.rate_curve(rows.shuffler.n_batches)
        self.flat = FlatWeights(start, schedule, decay, n_parts)
        work = work_per_row * rows.shuffler.largest_batch
        work += _ROWS_LIKE_AN_UPDATE * self.flat.parameters.weights.size
        self._steps_per_stretch = math.ceil(_WORK_PER_STRETCH / work)  # a replay needs the same

    @abstractmethod
    def kernel_for(self, stretch: Stretch) -> Callable[[int, Team], None]:
        """Return what each thread runs for these steps. It is told its seat in the team."""

    def run_epoch(self, deadline: Deadline) -> float:
        losses, n_rows = np.zeros(MOST_PARTS), 0
        fixed = self.rows.train, self.rows.objective, self.flat.parameters
        for order, all_cuts in self.rows.shuffler:
            for first in range(0, len(all_cuts) - 1, self._steps_per_stretch):
                cuts = all_cuts[first : first + self._steps_per_stretch + 1]
                steps = range(self._n_steps, self._n_steps + len(cuts) - 1)
                factors = np.fromiter(map(self._rate_curve, steps), np.float64)
                stretch = Stretch(*fixed, order, cuts, self._n_steps, factors, losses)
                in_team(self.kernel_for(stretch), self._most_threads)
                self._n_steps, n_rows = steps.stop, n_rows + cuts[-1] - cuts[0]
                if deadline.passed or not math.isfinite(sum(losses.tolist())):
                    return sum(losses.tolist()) / int(n_rows)
        return float(losses.sum() / n_rows)

    @property
    def rate_factor(self) -> float:
        return self._rate_curve(max(self._n_steps - 1, 0))

    def weights(self) -> Arrays:
        parameters = self.flat.parameters
        flat = parameters.average if parameters.average_decay else parameters.weights
        return {name: view.copy() for name, view in self.flat.views(flat).items()}

    def to_state(self) -> State:
        arrays = {name: getattr(self.flat.parameters, name) for name in _KEPT_BETWEEN_EPOCHS}
        return arrays | {"steps": self._n_steps}

    def restore(self, state: State) -> None:
        for name in _KEPT_BETWEEN_EPOCHS:
            getattr(self.flat.parameters, name)[:] = state[name]
        self._n_steps = state["steps"]


def in_slices(function: Callable[..., Floats], *arrays: Array) -> Floats:
    """Apply a function to a few rows at a time, on any idle cores, and join its results."""

    def run(first: int) -> Floats:
        return function(*(each[first : first + _ROWS_PER_SLICE] for each in arrays))

    return np.concatenate(map_tasks(run, range(0, max(1, len(arrays[0])), _ROWS_PER_SLICE)))
