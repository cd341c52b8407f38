"""Results go to standard output; progress and messages go to standard error."""

from __future__ import annotations

import json
import math
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tabgrove.jobs.evaluation import Evaluation

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    tell(f"Warning: {message}")


def print_json(result: Any) -> None:
    print(json.dumps(asdict(result), indent=2))


def print_scores(evaluation: Evaluation) -> None:
    if not evaluation.scores:
        print("No held-out score: no usable rows were held out. Give a file with --test.")
        return
    print(f"Held-out score ({evaluation.source}, n = {evaluation.rows:,})")
    lines = [("", "model", "95% interval", "baseline")] + [
        (name, _short(s.value), f"{_short(s.low)} to {_short(s.high)}", _short(s.baseline))
        for name, s in evaluation.scores.items()
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  " + "   ".join(map(str.ljust, line, widths)).rstrip())
    print(f"The baseline predicts {evaluation.baseline}.")


def _short(value: float) -> str:
    """Four significant digits, without an exponent for everyday sizes."""
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.4g}"
    return f"{value:,.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"
