"""These tests run on a GPU. Without one, Triton interprets its kernels and graphs are imitated."""

import os

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported


@pytest.fixture
def device():
    return "cuda" if HAS_GPU else "cpu"


@pytest.fixture
def replays(monkeypatch):
    """Count the steps that are replayed, by CUDA or by its stand-in."""
    from imitated_graphs import ImitatedLane, recording
    from triton.runtime.interpreter import InterpretedFunction

    from tabgrove.neural.torch import graphs

    counts = []

    class Counted(graphs.Lane if HAS_GPU else ImitatedLane):
        def captured(self, step, generator):
            replay = super().captured(step, generator)
            return lambda: counts.append(replay())

    monkeypatch.setattr(graphs, "Lane", Counted)
    monkeypatch.setattr(InterpretedFunction, "run", recording(InterpretedFunction.run))
    return counts


@pytest.fixture
def on_gpu(device, replays, monkeypatch):
    """The settings of the captured path. The interpreter is slow, so it stays out."""
    if not HAS_GPU:
        monkeypatch.setattr("tabgrove.neural.torch.backends.find_spec", lambda _: None)
    return {"device": device, "fused": False, "fused_gpu": True}
