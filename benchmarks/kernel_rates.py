"""How near the training kernels come to the machine's peak, and how far they leave plain torch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Options, Row, median_seconds
from protocol import Problem

from tabgrove.arrays import Floats, aligned_zeros
from tabgrove.neural.entmax_kernels import entmax_of
from tabgrove.neural.watching import EpochReport
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.lanes import fma, tiles
from tabgrove.runtime.products import WIDEST

N_ROWS = 4096
PLAIN = {"validation": None, "averaging": None, "n_bags": 1, "steps_per_epoch": None}
CASES: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "NODE, four layers of 32 trees": ("node", "paper-deep", {"n_layers": 4, "n_trees": 32}),
    'NODE, "paper-deep"': ("node", "paper-deep", {}),
    "FT-Transformer": ("tab-pet", None, {}),
    "SAINT": ("tab-pet", None, {"backbone": "saint"}),
    'FT-Transformer, "paper"': ("tab-pet", "paper", {"alpha": 1.0}),
}
_TOO_SLOW_FOR_TORCH = 'NODE, "paper-deep"'


def epochs(options: Options) -> Iterator[Row]:
    """Epochs on 4,096 rows of higgs, in the kernels and with fused=False."""
    problem, peak = next(options.problems(["higgs"])), options.threads * _peak_rate()
    for name, (family, preset, settings) in CASES.items():
        fit = partial(_fit, options.of(family), problem, preset, PLAIN | settings)
        ours, last = fit(max_epochs=6)
        work = (_of_node if family == "node" else _of_transformer)(last.weights)
        row: Row = {
            "network": name,
            "epoch s": ours,
            "% of peak": 300 * N_ROWS * work / ours / peak,
        }
        if name != _TOO_SLOW_FOR_TORCH:
            plain = fit(max_epochs=3, fused=False)[0]
            row |= {"fused=False s": plain, "times faster": plain / ours}
        yield row | {"peak, billions a second": peak / 1e9}


def _fit(
    options: Options, problem: Problem, preset: str | None, settings: Row, **more: Any
) -> tuple[float, EpochReport]:
    reports: list[EpochReport] = []
    model = options.estimator(problem.task, preset, **settings | more)
    model.fit(problem.X_train[:N_ROWS], problem.y_train[:N_ROWS])
    seconds = model.history_["seconds"].diff()[2:].median()
    model.set_params(max_epochs=1, fused=True, callbacks=[reports.append])
    model.fit(problem.X_train[:N_ROWS], problem.y_train[:N_ROWS])
    return seconds, reports[-1]


def _of_node(weights: dict[str, Floats]) -> int:
    """Count a row's multiply-adds on the way forward. The way back takes twice as many."""
    of_selectors = (
        np.count_nonzero(entmax_of(w, 1.5)) for k, w in weights.items() if "logits" in k
    )
    return sum(of_selectors) + sum(w.size for k, w in weights.items() if k.endswith("leaves"))


def _of_transformer(weights: dict[str, Floats]) -> int:
    n, total = weights["tokens.bias"].shape[1], 0
    is_saint = len(weights["references"]) > 0
    last = "" if is_saint else str(sum(name.endswith("pairs.weight") for name in weights) - 1)
    for name, matrix in weights.items():
        if name.endswith(".weight"):
            is_once = name.startswith(("row_", "head"))
            is_once |= name.split(".")[1] == last and "pairs" not in name
            of_attention = 2 * len(matrix) * n * ("queries" in name)
            total += (matrix.size + of_attention) * (1 if is_once else n)
    return total


def _peak_rate() -> float:
    """Return one core's multiply-adds a second, on values that never leave its registers."""
    n_rounds = 10**7
    run = partial(_multiply_and_add, aligned_zeros(6 * WIDEST), n_rounds)
    return 6 * WIDEST * n_rounds / median_seconds(9, run)[0]


@bare_kernel
def _multiply_and_add(values: Floats, n_rounds: int) -> None:
    view, x = tiles(values, WIDEST), values[0]
    a, b, c, d, e, f = view[0], view[1], view[2], view[3], view[4], view[5]
    for _ in range(n_rounds):
        a, b, c, d, e, f = (
            fma(a, x, x),
            fma(b, x, x),
            fma(c, x, x),
            fma(d, x, x),
            fma(e, x, x),
            fma(f, x, x),
        )
    view[0] = a + b + c + d + e + f
