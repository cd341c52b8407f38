"""A Tab-PET in torch: training there, and predicting on a GPU."""

import torch

from tabgrove.arrays import Arrays, Floats
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.settings import Schedule
from tabgrove.neural.torch.devices import serial_torch
from tabgrove.neural.torch.learners import learner_of_bag, loss_of_bag
from tabgrove.neural.torch.torch_learner import NetworkLearner, forward_in_chunks
from tabgrove.tabpet.backbones import Transformer
from tabgrove.tabpet.design import Design

_BYTES_AT_ONCE, _BYTES_ON_GPU = 2**25, 2**30


@serial_torch()
def torch_learner(
    schedule: Schedule, rows: BagRows, design: Design, start: Arrays, dropouts: tuple[float, float]
) -> NetworkLearner:
    network = Transformer(design, start, rng=rows.rng, dropouts=dropouts, fused=schedule.fused)
    learner = learner_of_bag(schedule, network, rows, loss_of_bag(schedule, rows))
    is_on_gpu = schedule.fused_gpu and schedule.device.startswith("cuda")
    learner.rows_at_once = _rows_in(_BYTES_ON_GPU if is_on_gpu else _BYTES_AT_ONCE, design)
    return learner


class GPUPredictor:
    @serial_torch()
    def __init__(self, design: Design, weights: Arrays, gpu: torch.device) -> None:
        self._network, self._gpu = Transformer(design, weights).eval().to(gpu), gpu

    @serial_torch()
    def __call__(self, inputs: Floats) -> Floats:
        on_gpu = torch.from_numpy(inputs.clip(-1e6, 1e6)).to(self._gpu)
        size = _rows_in(_BYTES_ON_GPU, self._network.design)
        return forward_in_chunks(self._network, [on_gpu], size)


def _rows_in(n_bytes: int, design: Design) -> int:
    return max(16, n_bytes // design.bytes_per_row(fused=False))
