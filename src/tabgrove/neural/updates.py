"""The optimiser's step and the moving average as kernels, over all of a network's weights."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Arrays, Floats, Ints, aligned_zeros
from tabgrove.neural.settings import Schedule
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.teams import Team, claim_part, own_part

EPSILON = 1e-8
_SPAN = 2048  # weights that are updated together, while they are in the first cache
_CACHE_LINE = 16  # floats


class Parameters(NamedTuple):
    """All the weights in one flat array, with others that are laid out like it."""

    weights: Floats
    means: Floats  # of the gradients
    squares: Floats
    average: Floats  # empty without a moving average
    gradients: Floats  # [parts, weights]: each part of a batch adds to its own
    spans: Ints  # [spans, 3]: start, stop, and the number of parts that add to its gradients
    rates: Floats  # [spans, 2]: the learning rate and the weight decay
    nus: tuple[float, float]
    betas: tuple[float, float]
    average_decay: float


class FlatWeights:
    """Named arrays, laid end to end in `parameters`. `n_parts` is 1 for a name that it lacks."""

    def __init__(
        self, start: Arrays, schedule: Schedule, average_decay: float, n_parts: Mapping[str, int]
    ) -> None:
        self._shapes = {name: array.shape for name, array in start.items()}
        self.offsets, size, spans, rates = dict[str, int](), 0, [], []
        for name, array in start.items():
            self.offsets[name], stop = size, size + array.size
            for first in range(size, stop, _SPAN):
                spans.append((first, min(first + _SPAN, stop), n_parts.get(name, 1)))
                rates.append(schedule.rates(name))
            size = -(-stop // _CACHE_LINE) * _CACHE_LINE
        weights, means, squares = aligned_zeros(3, size)
        for name, view in self.views(weights).items():
            view[...] = start[name]
        self.parameters = Parameters(
            weights,
            means,
            squares,
            average=weights.copy() if average_decay else aligned_zeros(0),
            gradients=aligned_zeros(max(n_parts.values(), default=1), size),
            spans=np.array(spans, np.int64),
            rates=np.array(rates, np.float64),
            nus=schedule.nus,
            betas=schedule.betas,
            average_decay=average_decay,
        )

    def views(self, flat: Floats) -> Arrays:
        """Return the named arrays inside any array that is laid out like the weights."""
        return {
            name: np.ndarray(shape, np.float32, flat[self.offsets[name] :])
            for name, shape in self._shapes.items()
        }


@bare_kernel
def update(team: Team, parameters: Parameters, step: int, rate_factor: float) -> None:
    """Take step number `step`, counted from 1, and clear the gradients for the next."""
    spans, decay = parameters.spans, parameters.average_decay
    share = np.float32((1 - decay) / (1 - decay**step))  # it forgets the start at once
    while claim_part(team, len(spans)):
        span = own_part(team)
        start, stop = spans[span, 0], spans[span, 1]
        weights, gradient = parameters.weights[start:stop], parameters.gradients[0, start:stop]
        for part in range(1, spans[span, 2]):
            other = parameters.gradients[part, start:stop]
            for i in range(len(other)):
                gradient[i] += other[i]
                other[i] = 0
        qhadam(
            weights,
            gradient,
            parameters.means[start:stop],
            parameters.squares[start:stop],
            (rate_factor * parameters.rates[span, 0], parameters.rates[span, 1], EPSILON),
            parameters.nus,
            parameters.betas,
            step,
        )
        for i in range(len(gradient)):
            gradient[i] = 0
        average = parameters.average[start:stop]
        for i in range(len(average)):
            average[i] += share * (weights[i] - average[i])


@bare_kernel
def qhadam(
    weights: Floats,
    g: Floats,
    m: Floats,
    v: Floats,
    sizes: tuple[float, float, float],  # the learning rate, the weight decay and epsilon
    nus: tuple[float, float],
    betas: tuple[float, float],
    step: int,
) -> None:
    """Take one step of `optimizers.QHAdam`, which has the formula."""
    rate, kept, eps = (
        np.float32(sizes[0]),
        np.float32(1 - sizes[0] * sizes[1]),
        np.float32(sizes[2]),
    )
    beta1, beta2 = np.float32(betas[0]), np.float32(betas[1])
    of_g, of_m = np.float32(1 - nus[0]), np.float32(nus[0] / (1 - betas[0] ** step))
    of_square, of_v = np.float32(1 - nus[1]), np.float32(nus[1] / (1 - betas[1] ** step))
    zero, one, tiny = np.float32(0), np.float32(1), np.float32(1e-30)
    for i in range(len(weights)):
        first = beta1 * m[i] + (one - beta1) * g[i]
        second = beta2 * v[i] + (one - beta2) * g[i] * g[i]
        # Moments of unused weights decay into denormals, on which processors are very slow.
        m[i] = zero if abs(first) < tiny else first
        v[i] = zero if second < tiny else second
        root = np.sqrt(of_square * g[i] * g[i] + of_v * second)
        weights[i] = kept * weights[i] - rate * (of_g * g[i] + of_m * first) / (root + eps)
