"""Results as small tables of text, for the terminal and for reports."""

from typing import Any

import pandas as pd

from tabgrove.node.effects import show_label
from tabgrove.report.results import Comparison, DriftCheck, Evaluation
from tabgrove.table.showing import show_cell, show_number
from tabgrove.tune.backtesting import Backtest

_FEWEST_DRIFT_LINES = 10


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


def baselines(evaluation: Evaluation) -> pd.DataFrame:
    return pd.DataFrame(
        {"baseline": description} | {name: show_number(value) for name, value in own.items()}
        for description, own in evaluation.baselines.items()
    )


def totals(evaluation: Evaluation) -> str:
    actual, predicted = evaluation.totals.values()
    return (
        f"The actual total is {show_number(actual)}, and the predicted one "
        f"{show_number(predicted)}{f' ({predicted / actual:.1%})' if actual > 0 else ''}."
    )


def tenths(evaluation: Evaluation) -> pd.DataFrame:
    return pd.DataFrame(
        {"tenth": str(line["tenth"])} | _actual_and_predicted(line) for line in evaluation.tenths
    )


def segments(evaluation: Evaluation) -> pd.DataFrame:
    """Show each segment's scores, with their baselines in brackets, and its totals."""
    return pd.DataFrame(
        {f"{evaluation.by} ": show_cell(part.source), "rows": f"{part.rows:,}"}
        | {
            name: f"{show_number(each.value)} ({show_number(each.baseline)})"
            for name, each in part.scores.items()
        }
        | (_actual_and_predicted(part.totals) if part.totals else {})
        for part in evaluation.segments
    ).fillna("")


def classes(evaluation: Evaluation) -> pd.DataFrame:
    return pd.DataFrame(
        {"class": show_cell(part.source), "rows": f"{part.rows:,}"}
        | {
            name: f"{each.value:.3f} ({each.low:.2f} to {each.high:.2f})"
            for name, each in part.scores.items()
            if name != "alert_rate"
        }
        for part in evaluation.classes
    ).fillna("")


def drift(found: DriftCheck) -> pd.DataFrame:
    n_shown = max(_FEWEST_DRIFT_LINES, sum(bool(each.change) for each in found.columns))
    return pd.DataFrame(
        {
            "column": show_cell(each.column),
            "change": each.change,
            "rows that differ": f"{each.distance:.0%}",
            "moves a prediction by": show_number(each.effect, 2),
            "importance": f"{each.importance:.0%}",
        }
        for each in found.columns[:n_shown]
    )


def _actual_and_predicted(figures: dict[str, float]) -> dict[str, str]:
    actual, predicted = figures["actual"], figures["predicted"]
    return {
        "actual": show_number(actual),
        "predicted": show_number(predicted),
        "actual/predicted": f"{actual / predicted:.2f}" if predicted > 0 else "",
    }


def backtest(found: Backtest) -> pd.DataFrame:
    figures = found.scores.drop(columns="rows").map(lambda x: "" if pd.isna(x) else show_number(x))
    known = {
        "known up to": found.scores.index.map(show_cell),
        "rows": found.scores["rows"].map("{:,}".format),
    }
    return pd.DataFrame({name: list(values) for name, values in (known | dict(figures)).items()})


def effect(table: pd.DataFrame) -> pd.DataFrame:
    """Show one table of an additive model."""
    cells = table.index.to_frame(index=False).map(show_label).add_suffix(" ")
    figures = table.reset_index(drop=True)
    shown = figures.map(lambda value: show_number(value, 3))
    if "share" in figures:
        shown["share"] = figures["share"].map("{:.1%}".format)
    return cells.join(shown)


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
