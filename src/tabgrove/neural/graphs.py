"""All that touches CUDA's streams and graphs. The tests put a stand-in for the CPU in its place."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

_capturing = threading.Lock()  # CUDA allows one capture at a time in a process


class Lane:
    """A stream of one bag's own, so that the small kernels of several bags run side by side."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    @staticmethod
    def exists_on(device: torch.device) -> bool:
        return device.type == "cuda"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Work in this lane, after what came before and before what comes after."""
        outer = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(outer)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            self._stream.synchronize()  # making `outer` wait would hold up the other bags too

    def captured(self, step: Callable[[], None], generator: torch.Generator) -> Callable[[], None]:
        """Record the step without doing it, and return what does it with one launch."""
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(generator)
        # The other bags go on meanwhile, which the default mode would take for an error.
        recording = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        with _capturing, recording:
            step()
        return graph.replay
