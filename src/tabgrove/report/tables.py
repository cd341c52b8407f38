"""Results as small tables of text, for the terminal and for reports."""

from typing import Any

import pandas as pd

from tabgrove.report.results import Comparison, Evaluation
from tabgrove.table.showing import show_cell, show_number


def scores(evaluation: Evaluation) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "score": name,
            "model": show_number(each.value),
            "95% interval": f"{show_number(each.low)} to {show_number(each.high)}",
            "baseline": show_number(each.baseline),
        }
        for name, each in evaluation.scores.items()
    )


def segments(evaluation: Evaluation, by: str) -> pd.DataFrame:
    """Show each segment's scores, with their baselines in brackets."""
    return pd.DataFrame(
        {f"{by} ": show_cell(part.source), "rows": f"{part.rows:,}"}
        | {
            name: f"{show_number(each.value)} ({show_number(each.baseline)})"
            for name, each in part.scores.items()
        }
        for part in evaluation.segments
    ).fillna("")


def lift(evaluation: Evaluation) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "top rows": f"{line['top_share']:.0%}",
            "rate in this tenth": f"{line['rate']:.1%}",
            "lift": f"{line['lift']:.2f}",
            "found so far": f"{line['found_share']:.0%}",
        }
        for line in evaluation.lift
    )


def leaderboard(lines: Any) -> pd.DataFrame:
    """Show the members. Those that were never started share one line."""
    board = pd.DataFrame(lines)
    is_untried = (board["seconds"] == 0) & board["status"].isin(["out of time", "not needed"])
    untried = [
        same[:1].assign(member=f"{len(same)} more") if len(same) > 1 else same
        for _, same in board[is_untried].groupby("status")
    ]
    return pd.DataFrame(
        {
            "member": line.member,
            "score": "" if pd.isna(line.score) else show_number(line.score),
            "seconds": f"{line.seconds:.1f}",
            "weight": f"{line.weight:.0%}",
            "bags": f"{line.bags:.0f}" if line.bags > 0 else "",
            "MB": "" if pd.isna(line.megabytes) else f"{line.megabytes:.2f}",
            "us/row": "" if pd.isna(line.microseconds) else f"{line.microseconds:.1f}",
            "status": line.status,
        }
        for line in pd.concat([board[~is_untried], *untried]).itertuples()
    )


def comparison(found: Comparison) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": each.model}
        | {
            name: f"{show_number(mean)} ± {show_number(each.spreads[name], 2)}"
            for name, mean in each.scores.items()
        }
        | {"fit s": f"{each.fit_seconds:.2f}", "predict s": f"{each.predict_seconds:.3f}"}
        for each in found.results
    ).fillna("")
