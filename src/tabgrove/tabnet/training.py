"""Fitting one bag."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Ints
from tabgrove.core.bagging import Job
from tabgrove.neural import loop
from tabgrove.neural.batches import Batch, Batches
from tabgrove.neural.devices import resolve_device, serial_torch
from tabgrove.neural.encoding import InputEncoder
from tabgrove.neural.losses import loss_for
from tabgrove.tabnet.layers import TabNet, mask_entropy
from tabgrove.tabnet.member import TabNetMember
from tabgrove.tabnet.recipe import EPOCHS_AVERAGED, Recipe, frozen


@dataclass(frozen=True)
class Trainer:
    recipe: Recipe
    entries: Ints  # each original column's mask entry
    lambda_sparse: float
    pretrained: TabNetMember | None

    def __call__(self, job: Job) -> TabNetMember:
        with serial_torch():
            return self._fit(job)

    def _fit(self, job: Job) -> TabNetMember:
        recipe, rng, loss = self.recipe, np.random.default_rng(job.seed), loss_for(job.task)
        start, device = job.previous or self.pretrained, resolve_device(recipe.device)
        encoder = (
            start.encoder if start else InputEncoder.fit(job.train, recipe.scaling, as_codes=True)
        )
        inputs = encoder.transform_rows(job.train)
        rows = Batch.of((inputs,), job.train, device)
        if start:
            body = recipe.body_of(start.network, rng)
        else:
            plan = recipe.plan(encoder, inputs, job.train.table.layout, self.entries)
            body = recipe.new_body(*plan, rng)
            body.start_from(inputs)
        if job.previous:
            head, bias = (job.previous.network.arrays[name] for name in ("head", "bias"))
        else:
            n_d = body.encoder.design.n_d
            head = rng.normal(0, 0.1 / n_d**0.5, (job.task.n_outputs, n_d))
            bias = loss.best_constant(rows, job.task.n_outputs).numpy(force=True)
        network = TabNet(body, head, bias).to(device)

        def with_sparsity(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
            value = loss(outputs[0], batch)
            return (
                value + self.lambda_sparse * mask_entropy(outputs[1])
                if self.lambda_sparse
                else value
            )

        validate = None
        if job.valid is not None:
            held_out = [torch.from_numpy(encoder.transform_rows(job.valid)).to(device)]

            def validate() -> float:
                return job.score(loop.forward_in_chunks(lambda x: network(x)[0], held_out, 4096))

        epochs = recipe.train(
            network, Batches(rows, recipe.batch_size, rng), recipe.parameter_groups(network),
            loss=with_sparsity, validate=validate, deadline=job.deadline, record=job.record,
            epochs=(job.effort or {}).get("epochs"), memory=EPOCHS_AVERAGED,
        )  # fmt: skip
        return TabNetMember(encoder, frozen(network), {"epochs": epochs})
