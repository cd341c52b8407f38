"""The pool, and living in one process with torch, forks and the user's own threads."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import torch
from helpers import child_environment, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tabgrove.runtime.threads import count_threads, map_tasks, split_range, thread_budget

X, SIGNAL = mixed_table()


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True, timeout=200, env=child_environment())


@given(size=st.integers(0, 300), grain=st.integers(1, 70), threads=st.integers(1, 6))
def test_parts_cover_the_range_once_and_start_on_the_grain(size, grain, threads):
    parts = []
    with thread_budget(threads):
        split_range(lambda start, stop: parts.append(range(start, stop)), size, grain=grain)
    assert sorted(i for part in parts for i in part) == list(range(size))
    assert all(part.start % grain == 0 for part in parts)


def test_nested_work_fills_the_budget_and_no_more():
    lock, running, peak = threading.Lock(), [0], [0]
    all_three = threading.Barrier(3, timeout=30)

    def leaf(item):
        with lock:
            running[0] += 1
            peak[0] = max(peak[0], running[0])
        time.sleep(0.002)
        with lock:
            running[0] -= 1
        return item

    with thread_budget(3):
        sums = map_tasks(lambda n: sum(map_tasks(leaf, range(n))), range(12))
        map_tasks(lambda _: all_three.wait(), range(3))  # every core was given back
    assert sums == [sum(range(n)) for n in range(12)]
    assert peak[0] <= 3


def test_a_budget_inside_another_adds_no_threads():
    seen = set()

    def inner(_):
        with thread_budget(8):
            map_tasks(lambda _: (time.sleep(0.005), seen.add(threading.get_ident())), range(8))

    with thread_budget(1):
        map_tasks(inner, range(2))
    assert seen == {threading.get_ident()}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_the_default_threads_follow_affinity_and_a_workers_share(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    assert count_threads(None) == joblib.cpu_count()
    try:
        os.sched_setaffinity(0, [min(allowed)])
        assert count_threads(None) == 1
    finally:
        os.sched_setaffinity(0, allowed)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (count_threads(None), count_threads(3)) == (1, 3)


def test_an_error_in_any_task_reaches_the_caller():
    with thread_budget(3), pytest.raises(ZeroDivisionError):
        map_tasks(lambda n: 1 / (n - 7), range(9))


def test_fits_leave_global_seeds_and_torchs_threads_alone(regressor):
    def state():
        seeds = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
        with ThreadPoolExecutor(1) as fresh:
            return seeds, torch.get_num_threads(), fresh.submit(torch.get_num_threads).result()

    torch.set_num_threads(2)
    before = state()
    regressor(n_jobs=2, n_bags=3).fit(X, SIGNAL)
    assert state() == before


def test_the_users_threads_can_fit_and_predict_at_once(regressor):
    model = regressor().fit(X, SIGNAL)
    jobs = [lambda: model.predict(X), lambda: regressor().fit(X, SIGNAL).predict(X)] * 3
    with ThreadPoolExecutor(4) as pool:
        for predictions in pool.map(lambda job: job(), jobs):
            assert_array_equal(predictions, model.predict(X))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_fit_and_predict():
    run_python("""
import os, signal, torch
from helpers import REGRESSORS, mixed_table
X, y = mixed_table(5000)
torch.set_num_threads(2)
torch.ones(500, 500) @ torch.ones(500, 500)
for kind, settings in REGRESSORS:
    shorter = {"max_epochs": 1, "batch_size": 1024} if "max_epochs" in settings else {}
    model = kind(**settings | shorter, n_jobs=2).fit(X, y)
    expected = model.predict(X)
    if os.fork() == 0:
        signal.alarm(100)
        found = [model.predict(X), model.fit(X, y).predict(X)]
        os._exit(0 if (found == expected).all() else 1)
    assert os.wait()[1] == 0
""")


def test_a_kernel_compiles_where_no_cache_can_be_written():
    # Numba finds no folder for the cache of code that has no file, as in a read-only install.
    run_python(
        "from tabgrove.runtime.kernels import kernel; assert kernel(lambda x: x + 1)(1) == 2"
    )


def test_a_fit_that_compiles_its_kernels_equals_one_that_loads_them(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("compiled", "loaded"):
        run_python(f"""
import tabgrove
from helpers import LINEAR, mixed_table
X, y = mixed_table()
tabgrove.LinearRegressor(**LINEAR).fit(X, y).predict(X).tofile({str(tmp_path / name)!r})
""")
    assert (tmp_path / "compiled").read_bytes() == (tmp_path / "loaded").read_bytes()


def test_import_and_help_load_nothing_heavy():
    run_python("""
import contextlib, sys, tabgrove.cli
with contextlib.suppress(SystemExit):
    tabgrove.cli.main(["fit", "--help"])
assert not {"numpy", "pandas", "sklearn", "numba", "torch"} & set(sys.modules)
""")


def test_a_fresh_process_predicts_from_the_file_alone_and_without_torch(regressor, tmp_path):
    model = regressor().fit(X, SIGNAL)
    model.save(tmp_path / "m")
    run_python(f"""
import sys, tabgrove
from helpers import mixed_table
model = tabgrove.load({str(tmp_path / "m")!r})
assert model.predict(mixed_table()[0]).sum() == {model.predict(X).sum()}
assert "torch" not in sys.modules
""")
