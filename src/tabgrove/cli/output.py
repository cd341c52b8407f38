"""Results go to standard output; progress and messages go to standard error."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from tabgrove.commands.outputs import check_outputs
from tabgrove.runtime.messages import inert, tell

if TYPE_CHECKING:
    import pandas as pd

    from tabgrove.report.results import Evaluation, ResultTable

# A file may hold some of the training rows, and the model cannot know which.
_HEADINGS = {
    "held out": "Held-out score",
    "training": "Score on the training rows, which flatters the model",
    "unknown": "Score",
}


def say(text: str) -> None:
    print(inert(text))


def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    tell(f"Warning: {message}")


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2, default=str))


def print_table(table: pd.DataFrame) -> None:
    lines = [list(map(inert, line)) for line in (table.columns, *table.to_numpy().tolist())]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        )
        say("  " + "   ".join(cells).rstrip())


def print_scores(evaluation: Evaluation) -> None:
    from tabgrove.report import tables

    if not evaluation.scores:
        say("No held-out score: no usable rows were held out. Give a file with --test.")
        return
    say(f"{_HEADINGS[evaluation.origin]} ({evaluation.source}, n = {evaluation.rows:,})")
    print_table(tables.scores(evaluation))
    say(f"The baseline predicts {evaluation.baseline}.")
    if len(evaluation.baselines) > 1:
        say("It is the best of these:")
        print_table(tables.baselines(evaluation))
    if evaluation.tenths:
        say(tables.totals(evaluation))


def write_results(
    prepare: Callable[[], ResultTable],
    out: Path | None,
    inputs: list[Path],
    what: str,
    *,
    as_json: bool,
    overwrite: bool,
) -> None:
    """Check the path and any file that is there, and only then compute the rows and write them."""
    from tabgrove.commands.replacing import table_with
    from tabgrove.reading.writing import check_suffix, write_table

    if out is None:
        write_table(prepare().parts, None, as_json=as_json)
        return
    check_outputs({"--out": out}, inputs)
    check_suffix(out)
    results = prepare()
    table_with(results.columns).check("--out", out, overwrite=overwrite)
    parts = results.parts
    if as_json:
        write_table(parts := list(parts), None, as_json=True)
    tell(f"Wrote {write_table(parts, out):,} {what} to {out}.")


def _plain(value: Any) -> Any:
    """Turn a result into JSON's types, without its hidden fields and with null for NaN."""
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value) if each.repr}
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
