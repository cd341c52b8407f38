"""Flags that several commands share. A command takes each group as one argument."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from tabgrove.commands.data import Data
    from tabgrove.commands.problems import Question

Command = Callable[..., None]

JsonFlag = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `fit` saved.")]
ModelOut = Annotated[
    Path | None, Option(metavar="MODEL", help="Default: DATA's name with .tabgrove, here.")
]
TableOut = Annotated[
    str | None,
    Option(
        metavar="FILE",
        help="CSV, Parquet or JSON by its suffix, or a database. Default: standard output.",
    ),
]
OutTable = Annotated[
    str | None, Option(metavar="NAME", help="The table to write, if --out is a database.")
]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Replace a file even if it is no earlier output of the same kind."),
]
Keep = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Copy a column, such as an id, to the output.")
]
Report = Annotated[Path | None, Option(metavar="HTML", help="Also write a page about it.")]
Threshold = Annotated[
    str | None,
    Option(
        metavar="T",
        help="A probability; a budget such as alert_rate=0.03, precision=0.8 or recall=0.9; or "
        "at fit a metric such as f1.",
    ),
]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Work on Ray: 'local' starts it, and an address joins it."),
]


def column(meaning: str) -> Any:
    return Option(metavar="COLUMN", help=meaning)


def data_flags(
    data: Annotated[
        str,
        Argument(
            metavar="DATA",
            help="A table's file or folder, a database's file or URL, or - for standard input.",
        ),
    ],
    sheet: Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet.")] = None,
    table: Annotated[
        str | None,
        Option(metavar="NAME", help="A database's table; or which of stacked ones, from 1."),
    ] = None,
    query: Annotated[
        str | None, Option(metavar="SQL", help="A SELECT, in place of a database's table.")
    ] = None,
    related: Annotated[
        list[str] | None,
        Option(
            metavar="TABLE:KEY[:TIME]",
            help="A table or file to take columns from, as known before each row's --time.",
        ),
    ] = None,
    header: Annotated[
        str, Option(metavar="ROW", help="The header's row from 1, or 'none'.")
    ] = "auto",
    footer: Annotated[
        int | None, Option(metavar="N", help="How many of the last rows are no data.")
    ] = None,
    separator: Annotated[
        str | None, Option(metavar="S", help="One character, 'tab' or 'space'.")
    ] = None,
    quote: Annotated[str | None, Option(metavar="MARK", help="double, single or none.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1251.")] = None,
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark: . or ,")] = None,
    dates: Annotated[
        str | None, Option(metavar="ORDER", help="How to read 01/02/2024: dmy or mdy.")
    ] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="CELL", help="A code for missing, such as -200.")
    ] = None,
    stream: Annotated[
        bool | None,
        Option(
            "--stream/--no-stream",
            help="Read in parts. Default: if it is large.",
            show_default=False,
        ),
    ] = None,
) -> "Data":
    from tabgrove.commands.data import Data
    from tabgrove.reading.options import ReadOptions

    row: Any = False if header.lower() == "none" else int(header) if header.isdecimal() else header
    which = int(table) if table and re.fullmatch(r"0|-?[1-9]\d*", table) else table
    own = separator, encoding, decimal, dates, missing or [], footer, quote, query
    return Data.of(data, ReadOptions((), sheet, which, row, *own), stream, related or [])


def with_history(
    data: "Data",
    history: Annotated[
        str | None,
        Option(
            metavar="TABLE", help="For a model with a horizon: earlier rows with their targets."
        ),
    ] = None,
) -> "Data":
    return data if history is None else data.with_history(history)


def question_flags(
    data: "Data",
    target: Annotated[
        list[str], column("What to predict, by name or position. Repeat it for several targets.")
    ],
    task: Annotated[
        str | None, Option(metavar="T", help="classification, regression or ranking.")
    ] = None,
    drop: Annotated[list[str] | None, column("Leave a column out. May be repeated.")] = None,
    weight: Annotated[str | None, column("Each row's weight.")] = None,
    qid: Annotated[str | None, column("Each row's query; this makes the task ranking.")] = None,
    group: Annotated[str | None, column("Rows of one group are held out together.")] = None,
    time: Annotated[str | None, column("Hold out the latest rows, then refit on all.")] = None,
    series: Annotated[
        list[str] | None, column("With --time: each row's series, for the naive forecasts.")
    ] = None,
    loss: Annotated[
        str | None,
        Option(metavar="NAME", help="A regression's, such as poisson, tweedie, gamma or huber."),
    ] = None,
    exposure: Annotated[str | None, column("Predictions are proportional to it.")] = None,
    increasing: Annotated[
        list[str] | None, column("The prediction may only rise with it. May be repeated.")
    ] = None,
    decreasing: Annotated[
        list[str] | None, column("The prediction may only fall with it. May be repeated.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any setting of the estimator."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same model.")] = 0,
) -> "Question":
    from tabgrove.commands.data import Roles
    from tabgrove.commands.problems import Question, parse_settings

    given = (
        {"random_state": seed} | ({"loss": loss} if loss else {}) | parse_settings(settings or [])
    )
    roles, constraints = Roles(target, weight, qid, group), (increasing or [], decreasing or [])
    return Question(
        data, roles, task, drop or [], time, given, exposure, series or [], *constraints
    )


def with_group(name: str, group: Callable[..., Any]) -> Callable[[Command], Command]:
    """Put the group's flags in place of the command's argument `name`, which gets its result."""

    def decorate(command: Command) -> Command:
        own, shared = (inspect.signature(each).parameters for each in (command, group))

        @functools.wraps(command)
        def run(**given: Any) -> None:
            built = group(**{key: given.pop(key) for key in shared})
            command(**given, **{name: built})

        parameters = [each for key, each in own.items() if key != name] + list(shared.values())
        parameters.sort(key=lambda each: each.default is not each.empty)  # the required ones first
        by_keyword = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
        run.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


reads_data = with_group("data", data_flags)


def reads_new_rows(command: Command) -> Command:
    return reads_data(with_group("data", with_history)(command))


def asks_question(command: Command) -> Command:
    return reads_data(with_group("question", question_flags)(command))


def default_model_path(question: "Question") -> Path:
    name = question.data.path.resolve().name.split(".")[0]
    return Path(f"{'model' if name in ('-', '') else question.data.path.resolve().stem}.tabgrove")
