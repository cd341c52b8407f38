"""Known causal graphs, and NOTEARS as its paper states it. The tests use these too."""

import numpy as np
from scipy.linalg import expm
from scipy.optimize import minimize

from tabgrove.arrays import Floats


def random_dag(n_nodes: int, n_edges: int, seed: int) -> Floats:
    """`weights[i, j]` is the effect of i on j."""
    rng, weights = np.random.default_rng(seed), np.zeros((n_nodes, n_nodes))
    edges = rng.permutation(np.transpose(np.triu_indices(n_nodes, 1)))[:n_edges]
    weights[tuple(edges.T)] = rng.uniform(0.7, 1.3, n_edges) * rng.choice([-1, 1], n_edges)
    order = rng.permutation(n_nodes)
    return weights[np.ix_(order, order)]


def sample_from(weights: Floats, n_rows: int, seed: int) -> Floats:
    """With uniform noise, as LiNGAM needs any but Gaussian."""
    noise = np.random.default_rng(seed).uniform(-1, 1, (n_rows, len(weights)))
    return noise @ np.linalg.inv(np.eye(len(weights)) - weights)


def plain_notears(x: Floats, penalty: float = 0.1) -> Floats:
    """L-BFGS over the positive and negative parts of every weight, on the rows themselves."""
    n, d = x.shape

    def joined(parts: Floats) -> Floats:
        return (parts[: d * d] - parts[d * d :]).reshape(d, d)

    def objective(parts: Floats) -> tuple[float, Floats]:
        w = joined(parts)
        residuals, walks = x - x @ w, expm(w * w)
        h = np.trace(walks) - d
        value = (residuals**2).sum() / (2 * n) + rho * h * h / 2 + multiplier * h
        gradient = (2 * (rho * h + multiplier) * walks.T * w - x.T @ residuals / n).ravel()
        return value + penalty * parts.sum(), np.r_[gradient, -gradient] + penalty

    bounds = [(0, 0 if on_diagonal else None) for on_diagonal in np.eye(d).flat] * 2
    parts, rho, multiplier, cycles = np.zeros(2 * d * d), 1.0, 0.0, np.inf
    while cycles > 1e-8 and rho < 1e16:
        while rho < 1e16:
            trial = minimize(objective, parts, method="L-BFGS-B", jac=True, bounds=bounds).x
            remaining = np.trace(expm(joined(trial) ** 2)) - d
            if remaining <= cycles / 4:
                break
            rho *= 10
        parts, cycles = trial, remaining
        multiplier += rho * cycles
    return joined(parts) * (np.abs(joined(parts)) >= 0.3)
