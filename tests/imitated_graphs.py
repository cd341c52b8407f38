"""A stand-in on the CPU for CUDA's graphs, which keeps what makes them easy to get wrong.

As there, a capture changes nothing, and a replay runs no Python: it repeats the same operations
on the same tensors with the same plain numbers. Whatever would wait for the host is refused.
"""

from contextlib import nullcontext
from functools import partial

import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
)
from torch.utils._pytree import tree_leaves, tree_map_only

_NEED_THE_HOST = {"_local_scalar_dense", "nonzero", "_unique2", "masked_select", "lift_fresh"}


class _Recorder(TorchDispatchMode):
    def __init__(self, generator):
        super().__init__()
        self.generator, self.calls, self.overwritten = generator, [], {}

    def __torch_dispatch__(self, function, types, given=(), named=None):
        named = named or {}
        if function.overloadpacket.__name__ in _NEED_THE_HOST:
            raise RuntimeError(f"{function} needs the host")
        if torch.Tag.nondeterministic_seeded in function.tags:
            own = named.get("generator")
            if own is None or own._cdata != self.generator._cdata:
                raise RuntimeError(f"{function} draws from a generator that is not registered")
        return self.record(function, given, named)

    def record(self, function, given, named):
        for tensor in tree_leaves((given, named)):
            if isinstance(tensor, torch.Tensor):
                storage = tensor.untyped_storage()
                if storage.data_ptr() not in self.overwritten:
                    self.overwritten[storage.data_ptr()] = storage, storage.clone()
        out = function(*given, **named)
        self.calls.append((function, given, named, out))
        return out


def recording(run):
    """Make the method by which Triton's interpreter runs a kernel one operation of a capture."""

    def run_and_record(kernel, *given, **named):
        if not isinstance(recorder := _get_current_dispatch_mode(), _Recorder):
            return run(kernel, *given, **named)
        with _disable_current_modes():
            return recorder.record(partial(run, kernel), given, named)

    return run_and_record


class ImitatedLane:
    def __init__(self, device):
        pass

    @staticmethod
    def exists_on(device):
        return True

    def entered(self):
        return nullcontext()

    def captured(self, step, generator):
        recorder, state = _Recorder(generator), generator.get_state()
        try:
            with recorder:
                step()
        finally:
            generator.set_state(state)
            for storage, before in recorder.overwritten.values():
                storage.copy_(before)
        return lambda: _replay(recorder.calls)


@torch.no_grad()
def _replay(calls):
    """Each result is written into the memory that it had in the capture."""
    for function, given, named, captured in calls:
        given, named = tree_map_only(torch.Tensor, torch.detach, (given, named))
        found = function(*given, **named)
        for old, new in zip(tree_leaves(captured), tree_leaves(found), strict=True):
            if isinstance(old, torch.Tensor) and _address(old) != _address(new):
                old.detach().copy_(new)


def _address(tensor):
    return tensor.untyped_storage().data_ptr()
