"""The settings that all neural families share. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from tabgrove.arrays import Floats
from tabgrove.core.bagging import in_chunks
from tabgrove.core.estimator import Estimator
from tabgrove.core.settings import AUTO, NONE, POSITIVE, TEXT, Rule, one_of, whole
from tabgrove.errors import InputError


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
    """

    max_epochs: int | Literal["auto"] = "auto"
    patience: int | Literal["auto"] | None = "auto"
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: float | Literal["auto"] = "auto"
    optimizer: Literal["adam", "qhadam"] = "adam"
    averaging: Literal["ema", "checkpoints"] | None = "ema"
    scaling: Literal["quantile"] | None = "quantile"
    device: str = "auto"

    _rules: ClassVar[dict[str, Rule]] = {
        "max_epochs": whole(0) | AUTO,
        "patience": whole(1) | AUTO | NONE,
        "batch_size": whole(1) | AUTO,
        "learning_rate": POSITIVE | AUTO,
        "optimizer": one_of("adam", "qhadam"),
        "averaging": one_of("ema", "checkpoints", None),
        "scaling": one_of("quantile", None),
        "device": TEXT,
    }


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralEstimator(TrainingSettings, Estimator):
    """A family that is trained by gradient. Its members also have `embed`."""

    def embed(self, X: Any, *, bag: int = 0) -> Floats:
        """Each row as the network's last layer sees it, [rows, width].

        Every bag learns a space of its own, so they are not averaged.
        """
        table = self._table(X)
        with self._threads():
            return in_chunks(self._bag(bag).embed, table)

    def _bag(self, number: int) -> Any:
        members = self._model.members
        if not whole(0, len(members) - 1).accepts(number):
            raise InputError(f"bag must be from 0 to {len(members) - 1}; got {number!r}.")
        return members[number]

    def _prepare(self) -> None:
        from tabgrove.neural.devices import resolve_device

        resolve_device(self.device)
        super()._prepare()
