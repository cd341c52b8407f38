"""Linear causal graphs of standardised columns. `weights[i, j]` is the effect of i on j."""

from collections.abc import Callable
from functools import partial, wraps

import numpy as np
from scipy.linalg import expm
from scipy.optimize import Bounds, minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoLarsIC
from threadpoolctl import threadpool_limits

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError, ignoring
from tabgrove.runtime.threads import map_tasks

MOST_NODES = 250
_CELLS_AT_ONCE = 60_000  # stays in cache
_PENALTY, _SMALLEST_EDGE, _ACYCLIC, _HIGHEST_RHO = 0.1, 0.3, 1e-8, 1e16


def _on_independent_nodes(method: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """A node that earlier ones determine, such as a category's last level, gets no edges."""

    @wraps(method)
    def guarded(values: Floats) -> Floats:
        n_rows, n_nodes = values.shape
        if n_nodes > MOST_NODES:
            raise InputError(
                f"graph={method.__name__!r} takes at most {MOST_NODES} nodes, as its time grows "
                f"with their cube; this table has {n_nodes}. Use graph='spearman'."
            )
        unexplained = values.T @ values / n_rows
        kept: list[int] = []
        for node in range(n_nodes):
            if unexplained[node, node] > 1e-5 and len(kept) < n_rows - 3:
                kept.append(node)
                unexplained -= np.outer(
                    unexplained[node], unexplained[node] / unexplained[node, node]
                )
        weights = np.zeros((n_nodes, n_nodes))
        if len(kept) > 1:
            with threadpool_limits(1):  # the matrices are too small to share
                weights[np.ix_(kept, kept)] = method(values[:, kept])
        return weights

    return guarded


@_on_independent_nodes
def lingam(values: Floats) -> Floats:
    """DirectLiNGAM (Shimizu et al., 2011), with edges chosen by the adaptive lasso."""
    order, weights = _causal_order(values), np.zeros((values.shape[1],) * 2)
    gram = values.T @ values

    def fitted(causes: Ints, effect: int) -> Floats:
        return np.linalg.solve(gram[np.ix_(causes, causes)], gram[causes, effect])

    for position, effect in enumerate(order[1:], 1):
        earlier = order[:position]
        scaled = values[:, earlier] * np.abs(fitted(earlier, effect))
        # The path may end early among useless causes, long after the best model.
        with ignoring(ConvergenceWarning):
            causes = earlier[LassoLarsIC("bic").fit(scaled, values[:, effect]).coef_ != 0]
        weights[causes, effect] = fitted(causes, effect)
    return weights


def _causal_order(values: Floats) -> Ints:
    """Take out, one by one, the node that looks least like an effect of any other, by the
    pairwise likelihood ratios of Hyvärinen and Smith (2013)."""
    left, order, rest = list(range(values.shape[1])), [], values.T.copy()
    while len(left) > 1:
        rest /= rest.std(axis=1, keepdims=True)
        correlations, single = rest @ rest.T / len(values), rest.astype(np.float32)
        of_residuals = map_tasks(
            partial(_residual_entropies, single, correlations), range(len(left))
        )
        as_cause = _entropies(single)[:, None] + np.array(of_residuals)
        first = int(np.argmin((np.maximum(as_cause - as_cause.T, 0) ** 2).sum(axis=1)))
        rest = np.delete(rest - correlations[first, :, None] * rest[first], first, axis=0)
        order.append(left.pop(first))
    return np.array(order + left)


def _residual_entropies(nodes: Floats, correlations: Floats, cause: int) -> Floats:
    """Of every node, once it is regressed on `cause` and standardised."""
    slopes = correlations[cause, :, None].astype(np.float32)
    inverse = 1 / np.sqrt(np.maximum(1 - slopes**2, 1e-7))
    step = 1 + _CELLS_AT_ONCE // nodes.shape[1]
    parts = [slice(start, start + step) for start in range(0, len(nodes), step)]
    return np.concatenate(
        [_entropies((nodes[p] - slopes[p] * nodes[cause]) * inverse[p]) for p in parts]
    )


def _entropies(u: Floats) -> Floats:
    """Hyvärinen's (1998) approximation for standardised rows, less its constant."""
    size = np.abs(u)
    capped = np.minimum(size, 10)  # beyond it the exponentials are nothing, and slow
    log_cosh = (size + np.log(1 + np.exp(-2 * capped))).mean(axis=1) - np.log(2)
    skew = (u * np.exp(capped * capped * -0.5)).mean(axis=1)
    return np.asarray(-79.047 * (log_cosh - 0.37457) ** 2 - 7.4129 * skew**2, np.float64)


@_on_independent_nodes
def notears(values: Floats) -> Floats:
    """NOTEARS (Zheng et al., 2018), by augmented Lagrangian."""
    covariance, n_nodes = values.T @ values / len(values), values.shape[1]
    weights: Floats = np.zeros((n_nodes, n_nodes))
    rho, multiplier, cycles = 1.0, 0.0, np.inf
    while cycles > _ACYCLIC and rho < _HIGHEST_RHO:
        while True:
            trial = _minimise(weights, covariance, rho, multiplier)
            remaining = np.trace(expm(trial * trial)) - n_nodes
            if remaining <= cycles / 4 or (rho := 10 * rho) >= _HIGHEST_RHO:
                break
        weights, cycles = trial, remaining
        multiplier += rho * cycles
    return np.where(np.abs(weights) < _SMALLEST_EDGE, 0, weights)


def _minimise(weights: Floats, covariance: Floats, rho: float, multiplier: float) -> Floats:
    """L-BFGS on the few weights that are, or want to be, other than zero, each kept to its sign.

    The rows matter only through their covariance. Weights that would close a cycle are far
    stiffer than the others, so each is scaled by its own curvature.
    """
    identity = np.eye(len(weights))

    def smooth(w: Floats) -> tuple[float, Floats, Floats]:
        """The loss without its L1 part, its gradient, and about its curvature."""
        walks, of_fit = expm(w * w).T, covariance @ (w - identity)
        cycles = np.trace(walks) - len(w)
        stiffness = 2 * (rho * cycles + multiplier) * walks
        value = np.vdot(w - identity, of_fit) / 2 + (rho * cycles / 2 + multiplier) * cycles
        return value, of_fit + stiffness * w, 1 + np.abs(stiffness) + 4 * rho * (walks * w) ** 2

    def objective(x: Floats, free: Array, units: Floats) -> tuple[float, Floats]:
        w = np.zeros_like(identity)
        w[free] = x * units
        with np.errstate(over="ignore", invalid="ignore"):  # a line search may overshoot
            value, gradient, _ = smooth(w)
            return value + _PENALTY * np.abs(w).sum(), gradient[free] * units + _PENALTY * abs(
                units
            )

    for attempt in range(6):
        _, gradient, curvature = smooth(weights)
        wants_in = (weights == 0) & (identity == 0) & (np.abs(gradient) > _PENALTY)
        gains = (np.abs(gradient) - _PENALTY) ** 2 / curvature * wants_in
        free = (weights != 0) | wants_in
        if not free.any() or (attempt and gains.sum() < 1e-7):
            break
        units = (np.sign(np.where(wants_in, -gradient, weights)) / np.sqrt(curvature))[free]
        found = minimize(
            objective, weights[free] / units, (free, units), "L-BFGS-B", True, bounds=Bounds(0)
        )
        weights = np.zeros_like(weights)
        weights[free] = found.x * units
    return weights
