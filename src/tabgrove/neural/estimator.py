"""The settings that all neural families share. Importing this does not import torch."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.estimator.predictors import Ranker, or_one_query
from tabgrove.estimator.supervised import Estimator
from tabgrove.fitting.rows import RowArguments
from tabgrove.fitting.validation import Validation
from tabgrove.model.bags import in_chunks
from tabgrove.model.fitted import Fitted
from tabgrove.runtime.clock import Deadline
from tabgrove.settings import AUTO, FLAG, NONE, POSITIVE, TEXT, Rule, one_of, whole
from tabgrove.targets.tasks import Targets, Task

_ONE_EPOCH: dict[str, Any] = {
    "warm_start": True, "max_epochs": 1, "validation": None, "time_column": None, "refit": False,
    "checkpoint": None, "verbose": 0,
}  # fmt: skip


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

    max_epochs: int | Literal["auto"] = "auto"
    patience: int | Literal["auto"] | None = "auto"
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: float | Literal["auto"] = "auto"
    optimizer: Literal["adam", "qhadam"] = "adam"
    averaging: Literal["ema", "checkpoints"] | None = "ema"
    scaling: Literal["quantile"] | None = "quantile"
    device: str = "auto"
    fused: bool = True
    mixed_precision: bool = False
    data_parallel: bool = False

    _rules: ClassVar[dict[str, Rule]] = {
        "max_epochs": whole(0) | AUTO,
        "patience": whole(1) | AUTO | NONE,
        "batch_size": whole(1) | AUTO,
        "learning_rate": POSITIVE | AUTO,
        "optimizer": one_of("adam", "qhadam"),
        "averaging": one_of("ema", "checkpoints", None),
        "scaling": one_of("quantile", None),
        "device": TEXT,
        "fused": FLAG,
        "mixed_precision": FLAG,
        "data_parallel": FLAG,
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

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, qid: Any = None
    ) -> Self:
        """One more epoch on these rows, with none held out.

        The first call settles the columns, their levels and their scaling, so give it many
        typical rows. `classes` lists all the labels, if those rows lack some.
        """
        step, task = copy.copy(self), None
        step.set_params(**_ONE_EPOCH, n_bags=1 if self.n_bags == "auto" else self.n_bags)
        if self.__sklearn_is_fitted__():
            step.n_bags = "auto"
        elif classes is not None:
            task = self._task_with(
                classes, Targets.read(y, self._as_frame(X).n_rows, "partial_fit")
            )
        if isinstance(self, Ranker):
            qid = or_one_query(qid, X)
        elif qid is not None:
            raise InputError("qid names each row's query, which only a ranker has. Leave it out.")
        step._fit(RowArguments(X, y, sample_weight, qid), RowArguments(None, None, None), task)
        self._adopt(step._model)
        return self

    def torch_module(self, bag: int = 0) -> Any:
        """A copy of one bag's network, in evaluation mode. It reads `torch_inputs`.

        Its output is raw: logits before `temperature_`, or the standardised target.
        """
        return self._module_of(self._bag(bag)).eval()

    def torch_inputs(self, X: Any, *, bag: int = 0) -> Any:
        """The rows as that bag's network reads them: a float32 tensor [rows, inputs]."""
        import torch

        return torch.from_numpy(self._bag(bag).encoder.transform(self._table(X)))

    def _module_of(self, member: Any) -> Any:
        raise NotImplementedError

    def _task_with(self, classes: Any, targets: Targets) -> Task | None:
        if targets.values.shape[1] > 1:
            return None
        labels = np.asarray(classes)[:, None]
        kind = object if labels.dtype.kind != targets.values.dtype.kind else None
        values = np.concatenate([targets.values, labels], dtype=kind)
        weight = np.r_[np.ones(len(targets.values)), np.full(len(labels), 1e-6)]
        return self._learn_task(replace(targets, values=values), weight)

    def _bag(self, number: int) -> Any:
        members = self._model.members
        if not whole(0, len(members) - 1).accepts(number):
            raise InputError(f"bag must be from 0 to {len(members) - 1}; got {number!r}.")
        return members[number]

    def _prepare(self) -> None:
        from tabgrove.neural.devices import resolve_device

        resolve_device(self.device)
        super()._prepare()

    def _start_clock(self) -> Deadline:
        if not self.data_parallel:
            return super()._start_clock()
        from tabgrove.neural import parallel

        if (
            self.n_bags not in ("auto", 1)
            or self.checkpoint
            or self.cluster
            or getattr(self, "alpha", 0) == "auto"
        ):
            raise InputError(
                "data_parallel trains one network. Leave out n_bags, checkpoint, cluster and "
                "alpha='auto'."
            )
        parallel.join()
        return Deadline.after(self.time_limit, parallel.Agreement())

    def _draw_seed(self) -> int:
        if not self.data_parallel:
            return super()._draw_seed()
        from tabgrove.neural import parallel

        return int(parallel.of_first(super()._draw_seed()))

    def _plan_validation(
        self, times: Floats | None, n_rows: int, previous: Fitted | None
    ) -> Validation:
        plan = super()._plan_validation(times, n_rows, previous)
        return replace(plan, n_bags=1, every_split=False) if self.data_parallel else plan
