"""The `warm-up` command: compile now what would otherwise delay a first run."""

from pathlib import Path

from tabgrove.commands.applying import load_predictor
from tabgrove.errors import InputError
from tabgrove.estimator import warming
from tabgrove.estimator.loading import load
from tabgrove.estimator.registry import FAMILIES
from tabgrove.node.family import warm_up_stacks
from tabgrove.runtime.compiling import announcing_compilation, cache_folder
from tabgrove.runtime.messages import tell


def fill_cache(model: Path | None, *, download: bool) -> None:
    """Compile for one model's predictions, or without one for every family's fits."""
    if (folder := cache_folder()) is None:
        raise InputError(
            "No folder for the compile cache can be written. Set NUMBA_CACHE_DIR to one that can, "
            "both now and where tabgrove will run."
        )
    with announcing_compilation(verbose=1):
        if model is not None:
            if download:
                load(model, download=True)
            warming.warm_up_model(load_predictor(model))
        else:
            warming.warm_up_families(FAMILIES.keys() - {"auto"}, None, warm_up_stacks)
            warming.warm_up_family("auto")
            warming.warm_up_texts_and_screening()
    tell(f"The kernels for {model or 'every family'} are in the cache, under {folder}.")
