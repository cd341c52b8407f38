"""One fitted transformer. It is kept as arrays, and predicts in torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.neural.model import NeuralModel
from tabgrove.storage.state import State
from tabgrove.table.table import Layout, Table
from tabgrove.tabpet.design import Design

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from tabgrove.tabpet.backbones import Transformer

_BYTES_AT_ONCE, _BYTES_ON_GPU = 2**25, 2**30
_FEWEST_ROWS_ON_GPU = 512  # with fewer, the copies and launches outweigh the work

_device = ContextVar("device", default="cpu")


@contextmanager
def large_batches_on(device: str) -> Iterator[None]:
    """Within this block, predict them on that GPU, if this machine has it."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def rows_at_once(design: Design, *, fused: bool, on_gpu: bool = False) -> int:
    room = _BYTES_ON_GPU if on_gpu else _BYTES_AT_ONCE
    return max(16, room // design.bytes_per_row(fused=fused and not on_gpu) // 16 * 16)


@dataclass(frozen=True)
class TabPETModel(NeuralModel):
    """The transformer of one bag, with its encoding of the inputs."""

    encoder: InputEncoder
    design: Design
    arrays: dict[str, Floats]
    effort: Mapping[str, Any]

    @cached_property
    def network(self) -> Transformer:
        return self._new_network()

    @cached_property
    def _networks_on_gpus(self) -> dict[torch.device, Transformer]:
        return {}

    def _new_network(self) -> Transformer:
        from tabgrove.neural.torch.devices import serial_torch
        from tabgrove.neural.torch.torch_learner import load_arrays
        from tabgrove.tabpet.backbones import Transformer

        n_outputs = len(self.arrays["head.bias"])
        with serial_torch():  # in a forked child, torch's own threads would hang
            network = Transformer(self.design, n_outputs, np.random.default_rng(0))
            load_arrays(network, self.arrays)
        return network.eval()

    def predict_raw(self, table: Table) -> Floats:
        from tabgrove.neural.torch.devices import present_gpu

        if len(table) < _FEWEST_ROWS_ON_GPU or (gpu := present_gpu(_device.get())) is None:
            return self._run(self.network, table)
        if gpu not in self._networks_on_gpus:
            self._networks_on_gpus[gpu] = self._new_network().to(gpu)
        return self._run(self._networks_on_gpus[gpu], table, gpu=gpu)

    def embed(self, table: Table) -> Floats:
        return self._run(self.network.encode, table)

    def attention(self, table: Table, block: int) -> Floats:
        """Return one block's attention weights, [rows, heads, queries, tokens]."""
        from tabgrove.tabpet.operations import Watching

        def maps(inputs: Tensor) -> Tensor:
            self.network.encode(inputs, watcher := Watching())
            return watcher.maps[block][len(self.network.references) :][: len(inputs)]

        return self._run(maps, table, fused=False)

    def _run(
        self,
        function: Callable[[Tensor], Tensor],
        table: Table,
        *,
        fused: bool = True,
        gpu: torch.device | None = None,
    ) -> Floats:
        import torch

        from tabgrove.neural.torch.devices import serial_torch
        from tabgrove.neural.torch.torch_learner import forward_in_chunks

        inputs = torch.from_numpy(self.encoder.transform(table).clip(-1e6, 1e6))
        size = rows_at_once(self.design, fused=fused, on_gpu=gpu is not None)
        with serial_torch():
            return forward_in_chunks(function, [inputs.to(gpu or "cpu")], size)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_state(self) -> State:
        parts = {"encoder": self.encoder.to_state(), "design": self.design.to_state()}
        return parts | {"arrays": self.arrays, "effort": dict(self.effort)}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> TabPETModel:
        encoder = InputEncoder.from_state(state["encoder"], layout)
        design = Design.from_state(state["design"], encoder.n_inputs, layout.n_columns)
        # Before torch builds it: a forged width could ask for more memory than there is.
        n_stored = sum(a.size for a in state["arrays"].values())
        has_blocks = len(design.token_columns) > 0
        n_entries = int(design.n_levels.sum()) * (design.width - design.encodings.shape[1])
        if max(design.width**2 * (design.n_blocks if has_blocks else 1), n_entries) > n_stored:
            raise ValueError("the weights do not fit the network")
        model = cls(encoder, design, state["arrays"], state["effort"])
        if model.network.head.bias.shape != (n_outputs,):
            raise ValueError("the outputs differ")
        return model
