"""One fitted transformer. It predicts on the kernels, without torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.special import softmax

from tabgrove.arrays import Floats
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.neural.model import NeuralModel
from tabgrove.storage.state import State, checked, require
from tabgrove.table.table import Layout, Table
from tabgrove.tabpet.design import Design
from tabgrove.tabpet.network import Predictor
from tabgrove.tabpet.weights import weight_shapes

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


@dataclass(frozen=True)
class TabPETModel(NeuralModel):
    """The transformer of one bag, with its encoding of the inputs."""

    encoder: InputEncoder
    design: Design
    arrays: dict[str, Floats]
    effort: Mapping[str, Any]

    @property
    def nanoseconds_per_row(self) -> float:
        n_weights = sum(each.size for name, each in self.arrays.items() if name.endswith(".weight"))
        return self.encoder.nanoseconds_per_row + n_weights * max(1, self.design.n_tokens) / 60

    def predict_raw(self, table: Table) -> Floats:
        inputs, device = self.encoder.transform(table), _device.get()
        if len(inputs) >= _FEWEST_ROWS_ON_GPU and (on_gpu := self._predictor_on(device)):
            return on_gpu(inputs)
        return self._run("head", inputs)[..., 0]

    def embed(self, table: Table) -> Floats:
        return self._run("hidden", self.encoder.transform(table))[..., 0]

    def attention(self, table: Table, block: int) -> Floats:
        """Return one block's attention weights, [rows, heads, queries, tokens]."""
        design, inputs = self.design, self.encoder.transform(table)
        name, size = f"attentions.{block % design.n_blocks}", design.width // design.n_heads
        queries, keys = (
            each[:, : design.width].reshape(len(each), design.n_heads, size, each.shape[2])
            for each in (self._run(f"{name}.{part}", inputs) for part in ("queries", "pairs"))
        )
        return softmax(queries.swapaxes(2, 3) @ keys / np.float32(size**0.5), axis=-1)

    def _run(self, layer: str, inputs: Floats) -> Floats:
        if layer not in self._predictors:
            self._predictors[layer] = Predictor(self.design, self.arrays, layer)
        return self._predictors[layer](inputs)

    def _predictor_on(self, device: str) -> Callable[[Floats], Floats] | None:
        if device not in self._predictors and device.startswith("cuda") and find_spec("torch"):
            from tabgrove.neural.torch.devices import present_gpu
            from tabgrove.tabpet.autograd import GPUPredictor

            if (gpu := present_gpu(device)) is not None:
                self._predictors[device] = GPUPredictor(self.design, self.arrays, gpu)
        return self._predictors.get(device)

    @cached_property
    def _predictors(self) -> dict[str, Callable[[Floats], Floats]]:
        """By their layer, or by their GPU."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_state(self) -> State:
        parts = {"encoder": self.encoder.to_state(), "design": self.design.to_state()}
        return parts | {"arrays": self.arrays, "effort": dict(self.effort)}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> TabPETModel:
        encoder = InputEncoder.from_state(state["encoder"], layout)
        design = Design.from_state(state["design"], encoder.n_inputs, layout.n_columns)
        # A forged width could ask for more memory than there is, even to list the shapes.
        arrays, n_features = state["arrays"], design.is_embedded.sum() * design.embedding_width
        require(n_features <= 2**24, "a width is out of range")
        for name, shape in weight_shapes(design, n_outputs):
            checked(arrays[name], np.float32, *shape)
        return cls(encoder, design, arrays, state["effort"])
