"""Several threads inside one kernel, for steps too short to be shared out from Python.

Every thread of a team runs the same kernel, which is a sequence of phases:

    while claim_part(team, n_parts):
        part = own_part(team)
        ...

Whoever is free claims the next part, and nobody leaves a phase before all its parts are finished.
No thread waits for another to arrive, so one alone does everything, and a late one catches up.
Outside its parts a kernel must touch no shared data, and inside them it must not raise.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tabgrove.arrays import Ints
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.threads import count_idle_cores, map_tasks

_CLAIMED, _FINISHED = 0, 16  # in separate cache lines
_PASSED, _IS_BUSY, _PART = 0, 1, 2
_LOOKS_BEFORE_YIELDING = 2000

if sys.platform == "win32":
    _SYSTEM_YIELD = ctypes.windll.kernel32.SwitchToThread
else:
    _SYSTEM_YIELD = ctypes.CDLL(None).sched_yield
binding.add_symbol("tabgrove_yield", ctypes.cast(_SYSTEM_YIELD, ctypes.c_void_p).value)


class Team(NamedTuple):
    """One thread's view of its team. Parts are counted over all the phases so far."""

    shared: Ints  # how many parts were claimed, and how many are finished
    own: (
        Ints  # the parts of the phases that this thread has passed, whether it holds one, and which
    )


def in_team(run_kernel: Callable[[int, Team], object], most: int) -> None:
    """Call `run_kernel(seat, team)` here, and on idle cores up to `most` threads in all."""
    shared = np.zeros(2 * _FINISHED, np.int64)
    seats = range(max(1, min(most, 1 + count_idle_cores())))
    map_tasks(lambda seat: run_kernel(seat, Team(shared, np.zeros(16, np.int64))), seats)


@bare_kernel
def claim_part(team: Team, n_parts: int) -> bool:
    """Finish this thread's part and claim another. Return False once the phase is finished."""
    shared, own = team
    if own[_IS_BUSY]:
        _increment(shared, _FINISHED)
    end, ticket = own[_PASSED] + n_parts, _read(shared, _CLAIMED)
    while ticket < end:
        if _increment_from(shared, _CLAIMED, ticket):
            own[_IS_BUSY], own[_PART] = 1, ticket - own[_PASSED]
            return True
        ticket = _read(shared, _CLAIMED)
    n_looks = 0
    while _read(shared, _FINISHED) < end:
        n_looks += 1
        if n_looks > _LOOKS_BEFORE_YIELDING:  # the thread that is awaited may need this core
            _yield_core()
    own[_PASSED], own[_IS_BUSY] = end, 0
    return False


@helper
def own_part(team: Team) -> int:
    """Return the number of the claimed part in its phase. Numba miscompiles `:=` in a `while`."""
    return team.own[_PART]


@intrinsic
def _read(typing: Any, counts: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_address(context, builder, counts, args), "acquire", 8)

    return types.int64(counts, types.intp), build


@intrinsic
def _increment(typing: Any, counts: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, counts, args)
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "acq_rel")

    return types.int64(counts, types.intp), build


@intrinsic
def _increment_from(typing: Any, counts: Any, index: Any, expected: Any) -> Any:
    """Add 1 if the count is still the expected one, and tell whether it was."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, raised = (
            _address(context, builder, counts, args),
            builder.add(args[2], args[2].type(1)),
        )
        outcome = builder.cmpxchg(address, args[2], raised, "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(counts, types.intp, types.int64), build


@intrinsic
def _yield_core(typing: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        function = cgutils.get_or_insert_function(builder.module, kind, "tabgrove_yield")
        return builder.call(function, [])

    return types.int32(), build


def _address(context: Any, builder: Any, counts: Any, args: Any) -> Any:
    return builder.gep(context.make_array(counts)(context, builder, args[0]).data, [args[1]])
