"""What a lane does with CUDA's streams and graphs, for which there are stand-ins here."""

import itertools
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from tabgrove.neural.torch import graphs


@pytest.fixture
def events(monkeypatch):
    """There are three streams, and the graphs tell what happens to them."""
    told, pool = [], itertools.cycle([SimpleNamespace(cuda_stream=-n) for n in (1, 2, 3)])

    class Graph:
        replay, is_freed = None, False

        def register_generator_state(self, generator):
            told.append(generator)

        def reset(self):
            if not self.is_freed:
                told.append("freed")
            self.is_freed = True

        __del__ = reset

    monkeypatch.setattr(torch.cuda, "Stream", lambda _: next(pool))
    monkeypatch.setattr(torch.cuda, "default_stream", lambda _: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: nullcontext())
    return told


def test_no_two_lanes_share_a_stream(events):
    lanes = [graphs.Lane(None) for _ in range(4)]
    assert len({lane._stream.cuda_stream for lane in lanes[:3]}) == 3
    with pytest.raises(RuntimeError, match="training at once"):
        lanes[3].captured(None, None)
    freed = lanes.pop(1)._stream
    assert graphs.Lane(None)._stream is freed


def test_a_failed_graph_is_freed_only_with_the_others_of_its_lane(events):
    lane = graphs.Lane(None)
    lane.captured(bool, None)
    with pytest.raises(ZeroDivisionError):
        lane.captured(lambda: 1 / 0, None)
    assert "freed" not in events
    del lane
    assert events.count("freed") == 2


@pytest.mark.parametrize(("version", "is_told"), [("2.13.0+cu130", True), ("2.14.1", False)])
def test_a_generator_is_registered_only_where_torch_wants_it(version, is_told, events, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    graphs.Lane(None).captured(bool, "generator")
    assert ("generator" in events) is is_told
