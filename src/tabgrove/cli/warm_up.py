from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def warm_up(
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="Compile only what this model needs to predict."),
    ] = None,
    download: Annotated[
        bool, Option("--download", help="Also fetch the model's text encoder.")
    ] = False,
) -> None:
    """Fill the compile cache, so that a first fit or prediction is as quick as later ones."""
    from tabgrove.commands.warm_up import fill_cache

    fill_cache(model, download=download)
