"""The settings that all neural families share. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tabgrove.settings import AUTO, FLAG, NONE, POSITIVE, TEXT, one_of, setting, whole


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingSettings:
    """Training by gradient.

    Parameters
    ----------
    max_epochs : int or "auto", default="auto"
        Passes over the training rows. "auto" is many with validation, which stops sooner, and
        few without. See `max_epochs_`.
    patience : int, "auto" or None, default="auto"
        Epochs without a better validation score before stopping; None never stops early.
    batch_size : int or "auto", default="auto"
    learning_rate : float or "auto", default="auto"
    optimizer : "adam" or "qhadam", default="adam"
    averaging : "ema", "checkpoints" or None, default="ema"
        Validate and predict with a moving average of the weights, or the last 5 epochs' mean.
    scaling : "quantile" or None, default="quantile"
        Map each number to a standard normal by its rank, or leave it as it is.
    device : str, default="auto"
        Where to train: "cpu", "cuda", "cuda:N" or "mps". "auto" is CUDA if there is one.
    fused : bool, default=True
        Use the fused kernels on a CPU. False trains in plain torch, as a GPU always does.
    mixed_precision : bool, default=False
        Multiply matrices in bfloat16 in training, which pays on a GPU. NODE's cuts stay float32.
    data_parallel : bool, default=False
        Under `torchrun`, train one network in all the processes, each on its own batches.
    """

    max_epochs: int | Literal["auto"] = setting("auto", whole(0) | AUTO)
    patience: int | Literal["auto"] | None = setting("auto", whole(1) | AUTO | NONE)
    batch_size: int | Literal["auto"] = setting("auto", whole(1) | AUTO)
    learning_rate: float | Literal["auto"] = setting("auto", POSITIVE | AUTO)
    optimizer: Literal["adam", "qhadam"] = setting("adam", one_of("adam", "qhadam"))
    averaging: Literal["ema", "checkpoints"] | None = setting(
        "ema", one_of("ema", "checkpoints", None)
    )
    scaling: Literal["quantile"] | None = setting("quantile", one_of("quantile", None))
    device: str = setting("auto", TEXT)
    fused: bool = setting(True, FLAG)
    mixed_precision: bool = setting(False, FLAG)
    data_parallel: bool = setting(False, FLAG)
