"""Fitting one bag."""

from dataclasses import dataclass

from torch import Tensor

from tabgrove.arrays import Ints
from tabgrove.fitting.jobs import BagJob
from tabgrove.neural.batches import Batch
from tabgrove.neural.devices import serial_torch
from tabgrove.neural.fitting import BagRows, train_bag
from tabgrove.neural.losses import loss_for
from tabgrove.tabnet.layers import TabNet, mask_entropy
from tabgrove.tabnet.model import TabNetModel
from tabgrove.tabnet.recipe import EPOCHS_AVERAGED, Recipe, frozen


@dataclass(frozen=True)
class Trainer:
    recipe: Recipe
    entries: Ints  # each original column's mask entry
    lambda_sparse: float
    pretrained: TabNetModel | None

    @serial_torch()
    def __call__(self, job: BagJob[TabNetModel]) -> TabNetModel:
        recipe, start, loss = self.recipe, job.previous or self.pretrained, loss_for(job.task)
        rows = BagRows.of(recipe, job, start)
        encoder, inputs, rng = rows.encoder, rows.inputs, rows.rng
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
            bias = loss.best_constant(rows.batch, job.task.n_outputs).numpy(force=True)
        network = TabNet(body, head, bias).to(rows.device)

        def with_sparsity(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
            value, weight = loss(outputs[0], batch), self.lambda_sparse
            return value + weight * mask_entropy(outputs[1]) if weight else value

        epochs = train_bag(
            recipe, network, rows, job, recipe.parameter_groups(network), loss=with_sparsity,
            memory=EPOCHS_AVERAGED, predict=lambda x: network(x)[0],
        )  # fmt: skip
        return TabNetModel(encoder, frozen(network), {"epochs": epochs})
