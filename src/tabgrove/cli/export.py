from pathlib import Path
from typing import Annotated

from typer import Option

from tabgrove.cli.options import ModelFile, Overwrite
from tabgrove.runtime.messages import tell


def export(
    model: ModelFile,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: MODEL's name with .onnx.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as ONNX, which predicts from the raw columns without tabgrove."""
    from tabgrove.commands.applying import load_predictor
    from tabgrove.commands.outputs import check_outputs
    from tabgrove.commands.replacing import EXPORT

    out = out or model.with_suffix(".onnx")
    check_outputs({"--out": out}, [model])
    EXPORT.check("--out", out, overwrite=overwrite)
    load_predictor(model).to_onnx(out)
    tell(f"Wrote {out}.")
