"""All that touches CUDA's streams and graphs. The tests put a stand-in for the CPU in its place."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

import torch

_capturing = threading.Lock()  # CUDA allows one capture at a time in a process
_choosing = threading.Lock()
_POOLED_STREAMS = 32  # torch hands out the same ones in turn
_owners: "WeakValueDictionary[int, Lane]" = WeakValueDictionary()


class Lane:
    """A stream of one bag's own, so that the small kernels of several bags run side by side."""

    def __init__(self, device: torch.device) -> None:
        """A capture takes in all that happens on its stream, so no two lanes may share one."""
        with _choosing:
            streams = (torch.cuda.Stream(device) for _ in range(_POOLED_STREAMS))
            free = next((each for each in streams if each.cuda_stream not in _owners), None)
            if free is not None:
                _owners[free.cuda_stream] = self
        self._is_own = free is not None
        self._stream = torch.cuda.default_stream(device) if free is None else free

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
        if not self._is_own:
            raise RuntimeError(f"over {_POOLED_STREAMS} networks are training at once")
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(generator)
        # The other bags go on meanwhile, which the default mode would take for an error.
        recording = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        with _capturing, recording:
            step()
        return graph.replay
