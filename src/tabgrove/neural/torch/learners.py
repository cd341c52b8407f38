"""Putting a torch network, its rows and a schedule together as a learner."""

from typing import Any

import torch
from torch import Tensor, nn

from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.settings import Schedule, has_built_in_steps
from tabgrove.neural.torch import graphs, parallel
from tabgrove.neural.torch.batches import Batch, Batches
from tabgrove.neural.torch.captured_learner import CapturedLearner
from tabgrove.neural.torch.devices import resolve_device
from tabgrove.neural.torch.losses import TorchLoss, in_torch
from tabgrove.neural.torch.optimizers import QHAdam
from tabgrove.neural.torch.own_loss import OwnLoss
from tabgrove.neural.torch.own_optimizer import OwnOptimizer
from tabgrove.neural.torch.torch_learner import BatchLoss, NetworkLearner, Optimizer, TorchLearner
from tabgrove.runtime.memory import keep_freed_memory


def learner_of_bag(
    schedule: Schedule, network: nn.Module, rows: BagRows, loss: BatchLoss
) -> NetworkLearner:
    device = resolve_device(schedule.device)
    everything = Batch.of((rows.train.inputs,), rows.sample, device)
    return learner_for(schedule, network, Batches(everything, rows.shuffler, device), loss)


def learner_for(
    schedule: Schedule, network: nn.Module, batches: Batches, loss: BatchLoss
) -> NetworkLearner:
    keep_freed_memory()
    network.to(batches.device)
    wrapped = _InBfloat16(network) if schedule.mixed_precision else network
    if _can_be_captured(schedule, batches):
        return CapturedLearner(schedule, network, batches, lambda x: loss(wrapped(*x.inputs), x))
    if schedule.data_parallel:
        wrapped, batches.place = parallel.replicated(wrapped), parallel.place()
    optimizer = _optimizer_for(schedule, network)
    decay, curve = schedule.average_decay(len(batches)), schedule.rate_curve(len(batches))
    steps_per_look = parallel.STEPS_PER_LOOK if schedule.data_parallel else 1
    return TorchLearner(network, batches, loss, optimizer, decay, wrapped, steps_per_look, curve)


def loss_of_bag(schedule: Schedule, rows: BagRows) -> TorchLoss:
    if schedule.loss_fn is None:
        return in_torch(rows.task.loss)
    return OwnLoss(schedule.loss_fn, rows.task, rows.sample)


def _can_be_captured(schedule: Schedule, batches: Batches) -> bool:
    """A user's Python would run only once, and batches of whole queries differ in size."""
    is_regular = batches.shuffler.query is None and not schedule.data_parallel
    is_asked = schedule.fused_gpu and graphs.Lane.exists_on(batches.device)
    return is_asked and is_regular and has_built_in_steps(schedule)


def _optimizer_for(schedule: Schedule, network: nn.Module) -> Optimizer:
    if callable(schedule.optimizer):
        return OwnOptimizer(schedule, network)
    groups = [
        dict(zip(("lr", "weight_decay"), schedule.rates(name), strict=True), params=[weights])
        for name, weights in network.named_parameters()
    ]
    return QHAdam(groups, nus=schedule.nus, betas=schedule.betas, fused=schedule.fused)


class _InBfloat16(nn.Module):
    """bfloat16 has the range of float32, so the loss needs no scaling."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> Any:
        with torch.autocast(inputs[0].device.type, torch.bfloat16):
            out = self.network(*inputs)
        return tuple(each.float() for each in out) if isinstance(out, tuple) else out.float()
