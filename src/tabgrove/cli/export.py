from pathlib import Path
from typing import Annotated

from typer import Option

from tabgrove.cli.options import ModelFile, Overwrite
from tabgrove.runtime.messages import tell


def export(
    model: ModelFile,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: MODEL's name with .onnx or .sql.")
    ] = None,
    sql: Annotated[
        bool, Option("--sql", help="Write the query for the related tables' columns instead.")
    ] = False,
    table: Annotated[
        str, Option(metavar="NAME", help="The rows that the query is for.")
    ] = "new_rows",
    overwrite: Overwrite = False,
) -> None:
    """Write a model as ONNX, which predicts from the raw columns without tabgrove."""
    from tabgrove.commands.applying import load_predictor
    from tabgrove.commands.outputs import check_outputs
    from tabgrove.commands.replacing import EXPORT, QUERY, QUERY_START
    from tabgrove.storage.atomic import write_atomically

    out = out or model.with_suffix(".sql" if sql else ".onnx")
    check_outputs({"--out": out}, [model])
    (QUERY if sql else EXPORT).check("--out", out, overwrite=overwrite)
    if sql:
        text = f"{QUERY_START} It is in DuckDB's dialect.\n{load_predictor(model).to_sql(table)};\n"
        with write_atomically(out) as file:
            file.write(text.encode())
    else:
        load_predictor(model).to_onnx(out)
    tell(f"Wrote {out}.")
