"""The settings that all neural families share. Importing this does not import torch."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

from tabgrove.rules import AUTO, FLAG, NONE, POSITIVE, TEXT, one_of, whole
from tabgrove.settings import picked, setting
from tabgrove.storage.state import State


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
        Where to train: "cpu", "cuda", "cuda:N" or "mps". "auto" is the CPU.
    fused : bool, default=True
        Train in the compiled kernels on a CPU. False trains in plain torch, as a GPU always does.
    mixed_precision : bool, default=False
        Multiply matrices in bfloat16 in training, which pays on a GPU. NODE's cuts stay float32.
    data_parallel : bool, default=False
        Under `torchrun`, train one network in all the processes, each on its own batches.
    max_columns : int, "auto" or None, default="auto"
        Each bag keeps only this many numbers, those most related to the target in its own rows.
        "auto" leaves out the unrelated ones if there are over 200. None keeps all, as pretraining
        always does.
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
    max_columns: int | Literal["auto"] | None = setting("auto", whole(1) | AUTO | NONE)


class Rates(NamedTuple):
    learning_rate: float
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Schedule:
    """`TrainingSettings`, with every "auto" resolved. A family's recipe extends it."""

    max_epochs: int
    patience: int | None
    batch_size: int
    learning_rate: float
    optimizer: str
    averaging: str | None
    scaling: str | None
    device: str
    fused: bool
    mixed_precision: bool
    data_parallel: bool
    max_columns: int | Literal["auto"] | None
    resolved: State  # the settings that may be "auto", with what they came to

    adam_betas: ClassVar[tuple[float, float]] = (0.9, 0.999)
    epochs_averaged: ClassVar[int] = 1  # roughly, by a moving average

    @classmethod
    def resolve(cls, settings: TrainingSettings, automatic: State) -> Self:
        given = {name: getattr(settings, name) for name in automatic}
        resolved = {name: automatic[name] if own == "auto" else own for name, own in given.items()}
        fused = settings.fused and not settings.mixed_precision  # the kernels are float32
        return picked(cls, settings, **resolved, fused=fused, resolved=resolved)

    @property
    def trains_in_kernels(self) -> bool:
        return allow_kernel_steps(self)

    @property
    def nus(self) -> tuple[float, float]:
        return (0.7, 1.0) if self.optimizer == "qhadam" else (1.0, 1.0)

    @property
    def betas(self) -> tuple[float, float]:
        return (0.95, 0.998) if self.optimizer == "qhadam" else self.adam_betas

    def rates(self, name: str) -> Rates:
        """Return how fast the weights of that name learn and decay."""
        return Rates(self.learning_rate)

    def average_decay(self, steps_per_epoch: int) -> float:
        """Return the share of the moving average that one step keeps, or 0 if there is none."""
        if self.averaging != "ema":
            return 0.0
        return max(0.95, 1 - 1 / (self.epochs_averaged * steps_per_epoch))


def allow_kernel_steps(settings: TrainingSettings | Schedule) -> bool:
    """Tell whether these settings let whole training steps run in kernels, without torch."""
    is_plain = not (settings.mixed_precision or settings.data_parallel)
    return settings.fused and is_plain and settings.device in ("auto", "cpu")
