"""Teams, matrix products and the measured speed."""

import math
import threading
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core import event
from numpy.testing import assert_allclose

from tabgrove.arrays import aligned_zeros
from tabgrove.runtime import speed, threads
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.products import add_products, multiply, padded, room_for_products
from tabgrove.runtime.teams import claim_part, in_team, own_part
from tabgrove.runtime.threads import divide_cores, thread_budget


@bare_kernel
def pascals_triangle(team, rows):
    """Each phase reads what other threads wrote in the one before."""
    for n in range(1, len(rows)):
        while claim_part(team, n + 1):
            k = own_part(team)
            rows[n, k] += rows[n - 1, k] + (rows[n - 1, k - 1] if k else 0)


@pytest.mark.parametrize("n_threads", [1, 2, 7])
def test_a_team_does_each_part_once_and_each_phase_after_the_last(n_threads, monkeypatch):
    monkeypatch.setattr(threads, "_usable_cores", lambda _: n_threads)
    rows, seats = np.zeros((60, 60), np.int64), []
    rows[0, 0] = 1
    with thread_budget(n_threads):
        in_team(lambda seat, team: (seats.append(seat), pascals_triangle(team, rows)), most=99)
    assert sorted(seats) == list(range(n_threads))
    assert rows[-1].tolist() == [math.comb(59, k) for k in range(60)]


def test_threads_without_a_core_join_no_team(monkeypatch):
    monkeypatch.setattr(threads, "_usable_cores", lambda _: 2)
    seats = []
    with thread_budget(16):
        in_team(lambda seat, _: seats.append(seat), most=99)
    assert sorted(seats) == [0, 1]


def test_lanes_divide_the_cores_among_them(monkeypatch):
    monkeypatch.setattr(threads, "_usable_cores", lambda _: 8)
    found = []
    with thread_budget(8):
        divide_cores(lambda n: found.append((n, 1 + threads.count_idle_cores())), 3)
        assert threads.count_idle_cores() == 7
    assert sorted(found) == [(2, 2), (3, 3), (3, 3)]


def test_more_threads_than_cores_measure_no_more_speed(monkeypatch):
    """Here the threads take turns on one core, on which a call lasts a millisecond."""
    clock, core = SimpleNamespace(now=0.0), threading.Lock()

    def take_a_millisecond(*_):
        with core:
            clock.now += 0.001

    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(speed, "_add_up", take_a_millisecond)
    monkeypatch.setattr(threads, "_usable_cores", lambda _: 8)
    for n_threads in (1, 8):
        with thread_budget(n_threads):
            assert speed.measure_cores(0.1) == pytest.approx(1000 / speed._CALLS_PER_SECOND)


@given(n_out=st.integers(1, 60), n_in=st.integers(1, 40), n_rows=st.integers(1, 100))
def test_products_equal_numpys(n_out, n_in, n_rows):
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((n_out, n_in), np.float32)
    x, back = aligned_zeros(2, n_in, padded(n_rows))
    out = aligned_zeros(n_out, padded(n_rows))
    x[:, :n_rows], back[:] = rng.normal(size=(n_in, n_rows)), 1
    multiply(matrix.ravel(), n_in, 1, x, n_rows, False, out)
    assert_allclose(out, matrix @ x, atol=1e-4)
    multiply(matrix.ravel(), 1, n_in, out, n_rows, True, back)
    assert_allclose(back, 1 + matrix.T @ out, atol=1e-3)
    sums = matrix.copy()
    add_products(out, x, n_rows, room_for_products(n_rows, n_in), sums.ravel())
    assert_allclose(sums, matrix + out @ x.T, atol=1e-3)


@bare_kernel
def doubled(number):
    return 2 * number


def test_a_kernel_is_compiled_once_whatever_constants_it_is_given():
    with event.install_recorder("numba:compile") as seen:
        assert numba.njit(lambda: doubled(1) + doubled(2))() == 6
    started = [each.data["dispatcher"].py_func for _, each in seen.buffer if each.is_start]
    assert started.count(doubled.py_func) == 1
