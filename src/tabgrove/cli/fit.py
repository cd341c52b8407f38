from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tabgrove.cli.output import JsonFlag, print_json, print_scores, tell
from tabgrove.core.registry import DEFAULT_FAMILY, FAMILIES


def _column(meaning: str) -> object:
    return Option(metavar="COLUMN", help=meaning)


def fit(
    data: Annotated[Path, Argument(metavar="DATA", help="A CSV or Parquet file.")],
    target: Annotated[list[str], _column("What to predict. Repeat it for several targets.")],
    model: Annotated[
        str, Option(metavar="FAMILY", help=f"One of: {', '.join(FAMILIES)}.")
    ] = DEFAULT_FAMILY,
    out: Annotated[
        Path | None, Option(metavar="MODEL", help="Default: DATA's name with .tabgrove, here.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="T", help="classification, regression or ranking.")
    ] = None,
    drop: Annotated[list[str] | None, _column("Leave a column out. May be repeated.")] = None,
    weight: Annotated[str | None, _column("Each row's weight.")] = None,
    qid: Annotated[str | None, _column("Each row's query; this makes the task ranking.")] = None,
    group: Annotated[str | None, _column("Rows of one group are held out together.")] = None,
    time: Annotated[str | None, _column("Hold out the latest rows, then refit on all.")] = None,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Score on this file, not on out-of-fold rows.")
    ] = None,
    positive: Annotated[
        str | None, Option(metavar="LABEL", help="The class that --threshold is about.")
    ] = None,
    threshold: Annotated[
        str | None,
        Option(metavar="T", help="A probability, or a metric to tune it for, such as f1."),
    ] = None,
    unlabelled: Annotated[
        Path | None, Option(metavar="FILE", help="Pretrain TabNet on this file's rows first.")
    ] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="Named settings: paper.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any setting of the estimator."),
    ] = None,
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="For training.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same model.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train a model, save it and print its held-out score."""
    from tabgrove.jobs.rows import Roles
    from tabgrove.jobs.training import Request, parse_settings, train_file

    flags: dict[str, object] = {"random_state": seed, "time_limit": time_limit, "time_column": time}
    if positive is not None:
        flags["positive_class"] = positive
    if threshold is not None:
        flags |= parse_settings([f"threshold={threshold}"])
    request = Request(
        data=data,
        out=out or Path(f"{data.stem}.tabgrove"),
        roles=Roles(list(dict.fromkeys(target)), weight, qid, group),
        family=model,
        task=task,
        drop=drop or [],
        test=test,
        unlabelled=unlabelled,
        preset=preset,
        settings=flags | parse_settings(settings or []),
    )
    trained = train_file(request, tell)
    if as_json:
        print_json(trained)
    else:
        print_scores(trained.held_out)
