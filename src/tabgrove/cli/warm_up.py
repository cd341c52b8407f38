from pathlib import Path
from typing import Annotated

from typer import Argument


def warm_up(
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="Compile only what this model needs to predict."),
    ] = None,
) -> None:
    """Fill the compile cache, so that a first fit or prediction is as quick as later ones."""
    from tabgrove.commands.warm_up import fill_cache

    fill_cache(model)
