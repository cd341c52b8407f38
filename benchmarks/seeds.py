"""Repeating a run with several seeds, where it is quick enough."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd
from harness import Options, Row

QUICK_SECONDS = 300


def over_seeds(run: Callable[[Options], Row], options: Options, n_seeds: int = 3) -> Row:
    """Return the mean of each figure, with its standard deviation if there were several runs.

    A run whose "fit s" is five minutes or more is not repeated.
    """
    runs = [run(options)]
    if runs[0]["fit s"] < QUICK_SECONDS:
        runs += [run(replace(options, seed=options.seed + i)) for i in range(1, n_seeds)]
    row: Row = {"seeds": len(runs)}
    for name, values in pd.DataFrame(runs).items():
        row[name] = float(values.mean())
        if len(runs) > 1 and name.endswith(("%", "AUC")):
            row[f"{name} sd"] = float(values.std())
    return row
