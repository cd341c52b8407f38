"""All that touches CUDA's streams and graphs. The tests put a stand-in for the CPU in its place."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from tabgrove.errors import InputError

# In older ones, a bag that replays while another captures fails, and a failed capture spoils every
# later random draw of the process.
_OLDEST_TORCH = "2.13"
_FINDS_GENERATORS_FROM = "2.14"  # and complains of being told of them
_POOLED_STREAMS = 32  # torch hands out the same ones in turn

_capturing = threading.Lock()  # CUDA allows one capture at a time in a process
_choosing = threading.Lock()
# By the stream that a lane owns. Destroying a graph, even a failed one, frees the working space of
# its stream's matrix products, which that stream's other graphs point to. So they all go together.
_graphs: dict[int, list[torch.cuda.CUDAGraph]] = {}


def require_new_torch() -> None:
    if torch.__version__ < _OLDEST_TORCH:
        raise InputError(
            f"fused_gpu=True needs torch {_OLDEST_TORCH} or newer, and this is "
            f"{torch.__version__}. Upgrade torch, or leave out fused_gpu."
        )


class Lane:
    """A stream of one bag's own, so that the small kernels of several bags run side by side."""

    def __init__(self, device: torch.device) -> None:
        """A capture takes in all that happens on its stream, so no two lanes may share one."""
        with _choosing:
            streams = (torch.cuda.Stream(device) for _ in range(_POOLED_STREAMS))
            free = next((each for each in streams if each.cuda_stream not in _graphs), None)
            if free is not None:
                _graphs[free.cuda_stream] = []
                weakref.finalize(self, _give_back, free.cuda_stream)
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
        """Record the step without doing it. What is returned does it, while this lane lives."""
        if not self._is_own:
            raise RuntimeError(f"over {_POOLED_STREAMS} networks are training at once")
        _graphs[self._stream.cuda_stream].append(graph := torch.cuda.CUDAGraph())
        if torch.__version__ < _FINDS_GENERATORS_FROM:
            graph.register_generator_state(generator)
        # The other bags go on meanwhile, which the default mode would take for an error.
        recording = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        with _capturing, recording:
            step()
        return graph.replay


def _give_back(stream: int) -> None:
    """Free a lane's graphs before another lane may take its stream."""
    for graph in _graphs[stream]:
        graph.reset()
    del _graphs[stream]
