"""The methods that the estimators of all neural families share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError, require_torch
from tabgrove.estimator.predictors import Ranker, or_one_query
from tabgrove.estimator.supervised import Estimator
from tabgrove.fitting.dependence import read_training_rows
from tabgrove.fitting.leaks import warn_of_leaks
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import RowArguments
from tabgrove.fitting.training import begin, train
from tabgrove.model.bags import in_chunks
from tabgrove.neural.family import NeuralFamily
from tabgrove.neural.model import Net
from tabgrove.neural.settings import TrainingSettings
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import check_settings
from tabgrove.table.frames import as_frame
from tabgrove.targets.given import Targets
from tabgrove.targets.tasks import Task

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralEstimator(TrainingSettings, Estimator[Net]):
    """An estimator whose family is trained by gradient."""

    def embed(self, X: Any, *, bag: int = 0) -> Floats:
        """Return each row as the network's last layer sees it, [rows, width].

        Every bag learns a space of its own, so they are not averaged.
        """
        with using_cores(self.n_jobs):
            return in_chunks(self._bag(bag).embed, self._table(X))

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, qid: Any = None
    ) -> Self:
        """Train for one more epoch on these rows, with none held out.

        The first call settles the columns, their levels and their scaling, so give it many
        typical rows. `classes` lists all the labels, if those rows lack some.
        """
        check_settings(self)
        if isinstance(self, Ranker):
            qid = or_one_query(qid, X)
        elif qid is not None:
            raise InputError("qid names each row's query, which only a ranker has. Leave it out.")
        family, n_bags = self._family(), 1 if self.n_bags == "auto" else self.n_bags
        family.settings.max_epochs = 1
        options = replace(self._options(), n_bags=n_bags, validation=None, time_column=None)
        options = replace(options, checkpoint=None, verbose=0)
        deadline = begin(family, options)
        previous = self._learned if self.__sklearn_is_fitted__() else None
        task = previous.task if previous else self._task_with(classes, X, y)
        given = RowArguments(self.join(X) if previous else X, y, sample_weight, qid)
        if previous is None and options.goal.horizon is not None:
            raise InputError("partial_fit cannot start a model with a horizon. Call fit first.")
        rows = read_training_rows(
            given, family, options, previous.schema if previous else None, task
        )
        warn_of_leaks(rows := replace(rows, relations=previous.relations if previous else None))
        self._adopt(train(rows, family, options, deadline, previous).fitted)
        return self

    def torch_module(self, bag: int = 0) -> nn.Module:
        """Return a copy of one bag's network, in evaluation mode. It reads `torch_inputs`.

        Its output is raw: logits before `temperature_`, or the standardised target.
        """
        require_torch("torch_module")
        return self._family().torch_module(self._bag(bag), self.n_features_in_).eval()

    def torch_inputs(self, X: Any, *, bag: int = 0) -> Tensor:
        """Return the rows as that bag's network reads them: a float32 tensor [rows, inputs]."""
        require_torch("torch_inputs")
        import torch

        return torch.from_numpy(self._bag(bag).encoder.transform(self._table(X)))

    def _options(self) -> FitOptions:
        if self.loss_fn is None or self.scoring is not None:
            return super()._options()
        require_torch("Training with your own loss_fn")
        from tabgrove.neural.torch.own_loss import OwnLossScoring

        return replace(super()._options(), scoring=OwnLossScoring(self.loss_fn))

    @abstractmethod
    def _family(self) -> NeuralFamily[Net]: ...

    def _task_with(self, classes: Any, X: Any, y: Any) -> Task | None:
        """Learn a task that knows all the classes, though the first rows may lack some."""
        targets = None if classes is None else Targets.read(y, as_frame(X).n_rows, "partial_fit")
        if targets is None or targets.values.shape[1] > 1:
            return None
        labels = np.asarray(classes)[:, None]
        kind = object if labels.dtype.kind != targets.values.dtype.kind else None
        values = np.concatenate([targets.values, labels], dtype=kind)
        weight = np.r_[np.ones(len(targets.values)), np.full(len(labels), 1e-6)]
        return self._goal().learn_task(replace(targets, values=values), weight)
