from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli.options import Cluster, JsonFlag, Keep, ModelFile, TableOut, reads_data
from tabgrove.cli.output import write_results

if TYPE_CHECKING:
    from tabgrove.commands.data import Data


@reads_data
def predict(
    model: ModelFile,
    data: "Data",
    out: TableOut = None,
    keep: Keep = None,
    interval: Annotated[
        float | None,
        Option(
            metavar="SHARE", help="For regression: add bounds that hold this share, such as 0.9."
        ),
    ] = None,
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict every row of a file, in its order."""
    from tabgrove.commands.predict import predict_file

    parts = predict_file(model, data, keep or [], interval, cluster)
    write_results(parts, out, [model, data.path], as_json, "predictions")
