"""The settings that all neural families share. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self

from tabgrove.neural import rate_curves
from tabgrove.neural.rate_curves import RateCurve
from tabgrove.neural.watching import METRICS, Callback, Callbacks, Metrics
from tabgrove.rules import AUTO, FLAG, NONE, POSITIVE, TEXT, UP_TO_ONE, Rule, one_of, whole
from tabgrove.settings import picked, resolved_by, setting
from tabgrove.storage.state import State

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer

_FUNCTION = Rule("a function", callable)
_FUNCTIONS = Rule(
    "a list of functions", lambda x: isinstance(x, list | tuple) and all(map(callable, x))
)
_TORCH_OPTIMIZER = Rule("a torch optimiser's class, such as torch.optim.SGD", callable)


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
    steps_per_epoch : int or None, default=None
        Make an epoch this many batches, whatever the number of rows.
    batch_size : int or "auto", default="auto"
    learning_rate : float or "auto", default="auto"
    lr_schedule : "exponential", "cosine", function or None, default=None
        "cosine" falls to zero at `max_epochs`. A function takes the step, from 0, and returns what
        to multiply `learning_rate` by.
    decay_rate, decay_steps : float and int, default=0.95 and 500
        "exponential" multiplies the rate by `decay_rate` over every `decay_steps` steps.
    optimizer : "adam", "qhadam" or a torch optimiser's class, default="adam"
        Give it options with `functools.partial`. Its rate is `learning_rate`.
    loss_fn : function or None, default=None
        Your own loss, of torch tensors: logits [rows, classes] and class numbers, or predictions
        and targets [rows, targets]. A ranker adds the queries. It returns each row's loss or their
        mean, and decides when to stop unless `scoring` is set.
    metrics : list, dict or None, default=None
        Scorers' names, or a dict of scorers. Each becomes a column of `history_`.
    callbacks : list of functions or None, default=None
        Each gets an `EpochReport` after every epoch of every bag. Returning True stops that bag.
    averaging : "ema", "checkpoints" or None, default="ema"
        Validate and predict with a moving average of the weights, or the last 5 epochs' mean.
    scaling : "quantile", "standard" or None, default="quantile"
        Map each number to a standard normal by its rank, standardise it, or leave it as it is.
    device : str, default="auto"
        Where to train: "cpu", "cuda", "cuda:N" or "mps". "auto" is the CPU.
    fused : bool, default=True
        Train in the compiled kernels on a CPU. False trains in plain torch.
    fused_gpu : bool, default=False
        On a CUDA device, replay each step as one graph, with Triton's kernels if it is installed.
        It needs torch 2.13. It has been tested only without a GPU, so it is off by default.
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
    steps_per_epoch: int | None = setting(None, whole(1) | NONE)
    batch_size: int | Literal["auto"] = setting("auto", whole(1) | AUTO)
    learning_rate: float | Literal["auto"] = setting("auto", POSITIVE | AUTO)
    lr_schedule: Literal["exponential", "cosine"] | RateCurve | None = setting(
        None, one_of("exponential", "cosine", None) | _FUNCTION
    )
    decay_rate: float = setting(0.95, UP_TO_ONE)
    decay_steps: int = setting(500, whole(1))
    optimizer: Literal["adam", "qhadam"] | Callable[..., Optimizer] = setting(
        "adam", one_of("adam", "qhadam") | _TORCH_OPTIMIZER
    )
    loss_fn: Callable[..., Tensor] | None = setting(None, _FUNCTION | NONE)
    metrics: Metrics | None = setting(None, METRICS | NONE)
    callbacks: Sequence[Callback] | None = setting(None, _FUNCTIONS | NONE)
    averaging: Literal["ema", "checkpoints"] | None = setting(
        "ema", one_of("ema", "checkpoints", None)
    )
    scaling: Literal["quantile", "standard"] | None = setting(
        "quantile", one_of("quantile", "standard", None)
    )
    device: str = setting("auto", TEXT)
    fused: bool = setting(True, FLAG)
    fused_gpu: bool = setting(False, FLAG)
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
    steps_per_epoch: int | None
    batch_size: int
    learning_rate: float
    lr_schedule: str | RateCurve | None
    decay_rate: float
    decay_steps: int
    optimizer: str | Callable[..., Optimizer]
    loss_fn: Callable[..., Tensor] | None
    metrics: Metrics | None
    callbacks: Callbacks
    averaging: str | None
    scaling: str | None
    device: str
    fused: bool
    fused_gpu: bool
    mixed_precision: bool
    data_parallel: bool
    max_columns: int | Literal["auto"] | None
    resolved: State  # the settings that may be "auto", with what they came to

    adam_betas: ClassVar[tuple[float, float]] = (0.9, 0.999)
    epochs_averaged: ClassVar[int] = 1  # roughly, by a moving average

    @classmethod
    def resolve(cls, settings: TrainingSettings, automatic: State, **derived: object) -> Self:
        """`derived` are the recipe's own fields that are no setting."""
        resolved = resolved_by(automatic, settings)
        fused = settings.fused and not settings.mixed_precision  # the kernels are float32
        derived |= {"fused": fused, "callbacks": Callbacks(settings.callbacks or ())}
        return picked(cls, settings, **resolved, **derived, resolved=resolved)

    @property
    def trains_in_kernels(self) -> bool:
        return needing_torch(self) is None

    @property
    def nus(self) -> tuple[float, float]:
        return (0.7, 1.0) if self.optimizer == "qhadam" else (1.0, 1.0)

    @property
    def betas(self) -> tuple[float, float]:
        return (0.95, 0.998) if self.optimizer == "qhadam" else self.adam_betas

    def rates(self, name: str) -> Rates:
        """Return how fast the weights of that name learn and decay."""
        return Rates(self.learning_rate)

    def rate_curve(self, steps_per_epoch: int) -> RateCurve:
        if self.lr_schedule == "exponential":
            return rate_curves.exponential(self.decay_rate, self.decay_steps)
        if self.lr_schedule == "cosine":
            return rate_curves.cosine(self.max_epochs * steps_per_epoch)
        if callable(self.lr_schedule):
            return rate_curves.checked(self.lr_schedule)
        return rate_curves.constant

    def average_decay(self, steps_per_epoch: int) -> float:
        """Return the share of the moving average that one step keeps, or 0 if there is none."""
        if self.averaging != "ema":
            return 0.0
        return max(0.95, 1 - 1 / (self.epochs_averaged * steps_per_epoch))


def needing_torch(settings: TrainingSettings | Schedule) -> str | None:
    """Return a setting that keeps whole training steps from running in kernels, if there is one."""
    reasons = {
        f"device={settings.device!r}": settings.device not in ("auto", "cpu"),
        "mixed_precision=True": settings.mixed_precision,
        "data_parallel=True": settings.data_parallel,
        "fused=False": not settings.fused,
        "your own loss_fn or optimizer": not has_built_in_steps(settings),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def has_built_in_steps(settings: TrainingSettings | Schedule) -> bool:
    """Tell whether a step runs none of the user's Python, as a loss or an optimiser."""
    return settings.loss_fn is None and isinstance(settings.optimizer, str)
