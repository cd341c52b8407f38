"""What is said about an evaluation or a drift check, in a terminal or a notebook."""

from tabgrove.report import tables
from tabgrove.report.results import DriftCheck, Evaluation
from tabgrove.report.showing import Part
from tabgrove.table.showing import show_cell, show_number

# A file may hold some of the training rows, and the model cannot know which.
_HEADINGS = {
    "held out": "Held-out score",
    "training": "Score on the training rows, which flatters the model",
    "unknown": "Score",
}


def of_scores(found: Evaluation) -> list[Part]:
    if not found.scores:
        return ["No held-out score: no usable rows were held out. Give a file with --test."]
    heading = f"{_HEADINGS[found.origin]} ({found.source}, n = {found.rows:,})"
    parts: list[Part] = [heading, tables.scores(found), f"The baseline predicts {found.baseline}."]
    if found.about is not None:
        parts.append(about(found))
    if len(found.baselines) > 1:
        parts += ["It is the best of these:", tables.baselines(found)]
    return parts + ([tables.totals(found)] if found.tenths else [])


def of_evaluation(found: Evaluation) -> list[Part]:
    parts = of_scores(found)
    if found.classes:
        parts += ["\nBy class, with 95% intervals", tables.classes(found)]
    if found.lift:
        title = f"\nLift for {found.lift[0]['class']}, likeliest rows first"
        parts += [title, tables.lift(found)]
    if found.tenths:
        title = "\nMeans by tenth, from the lowest predictions to the highest"
        parts += [title, tables.tenths(found)]
    if found.by is not None:
        parts += [f"\nBy {found.by}, with the baseline in brackets", tables.segments(found)]
    return parts


def about(found: Evaluation) -> str:
    return f"Precision and recall are about {show_cell(found.about)}."


def of_drift(found: DriftCheck) -> list[Part]:
    return [verdict(found), *([tables.drift(found)] if found.columns else []), *outputs(found)]


def verdict(found: DriftCheck) -> str:
    changed = [show_cell(each.column) for each in found.columns if each.change and each.matters]
    if not changed:
        return f"No column that matters has changed in these {found.rows:,} rows."
    return f"In these {found.rows:,} rows, {', '.join(changed)} changed."


def outputs(found: DriftCheck) -> list[str]:
    lines = [
        f"The mean {found.output} is {show_number(found.mean)}, and was "
        f"{show_number(found.usual_mean)} on the held-out rows."
    ]
    if found.alert_rate is not None and found.usual_alert_rate is not None:
        lines.append(f"{found.alert_rate:.1%} are flagged, against {found.usual_alert_rate:.1%}.")
    return lines
