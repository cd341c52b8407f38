from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli.options import (
    Cluster,
    JsonFlag,
    Keep,
    ModelFile,
    OutTable,
    Overwrite,
    TableOut,
    Threshold,
    reads_new_rows,
)
from tabgrove.cli.output import Destination

if TYPE_CHECKING:
    from tabgrove.commands.data import Data


@reads_new_rows
def predict(
    model: ModelFile,
    data: "Data",
    out: TableOut = None,
    out_table: OutTable = None,
    overwrite: Overwrite = False,
    keep: Keep = None,
    interval: Annotated[
        float | None,
        Option(
            metavar="SHARE", help="For regression: add bounds that hold this share, such as 0.9."
        ),
    ] = None,
    threshold: Threshold = None,
    top: Annotated[
        int | None, Option(metavar="N", min=0, help="Flag exactly the N likeliest rows.")
    ] = None,
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict every row of a file, in its order."""
    from tabgrove.commands.predict import Decision, predict_file
    from tabgrove.commands.problems import parse_threshold

    decision = Decision(parse_threshold(threshold), top)
    prepare = partial(predict_file, model, data, keep or [], interval, decision, cluster)
    Destination(out, out_table, as_json, overwrite).write(prepare, "predictions", model, data)
