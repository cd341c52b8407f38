from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tabgrove.cli.output import JsonFlag, tell


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that `fit` saved.")],
    data: Annotated[Path, Argument(metavar="DATA", help="A CSV or Parquet file.")],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="CSV, or Parquet by its suffix. Default: standard output."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy a column, such as an id, to the output."),
    ] = None,
    interval: Annotated[
        float | None,
        Option(
            metavar="SHARE", help="For regression: add bounds that hold this share, such as 0.9."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict every row of a file, in its order."""
    from tabgrove.jobs.prediction import predict_file
    from tabgrove.table.files import write_table

    predictions = predict_file(model, data, keep or [], out, interval)
    if as_json:
        print(predictions.to_json(orient="records", date_format="iso", double_precision=15))
    if out is not None or not as_json:
        write_table(predictions, out)
    if out is not None:
        tell(f"Wrote {len(predictions):,} predictions to {out}.")
