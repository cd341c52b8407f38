"""Compiling once, side by side, and ahead of need."""

import os
import subprocess
import sys
import time

import numba
import pytest
from helpers import LINEAR, child_environment, mixed_table

from tabgrove import LinearRegressor
from tabgrove.commands import warm_up
from tabgrove.runtime.compiling import Compilation, announcing_compilation, compile_side_by_side


def compile_a_kernel(*, cache):
    def double(x):
        return 2 * x

    double.__module__ = "tabgrove.runtime.compiling"
    compiled = numba.njit(cache=cache)(double)
    if cache:
        compiled._cache.flush()
    compiled(1)


@pytest.mark.parametrize(("cache", "words"), [(True, "once after"), (False, "NUMBA_CACHE_DIR")])
def test_compiling_is_announced_once_and_only_if_it_happens(cache, words, capsys):
    with announcing_compilation(verbose=1):
        numba.njit(lambda: 1)()  # the user's own
        assert capsys.readouterr().err == ""
        compile_a_kernel(cache=cache)
        compile_a_kernel(cache=cache)
    assert capsys.readouterr().err.count(words) == 1


def test_other_processes_help_only_once_something_is_missing(tmp_path):
    mark, done = tmp_path / "mark", []
    last = Compilation(lambda: done.append("last"), f"open({str(mark)!r}, 'w')")

    def compile_until_helped():
        compile_a_kernel(cache=True)
        give_up = time.monotonic() + 60
        while not mark.exists() and time.monotonic() < give_up:
            time.sleep(0.01)

    compile_side_by_side([Compilation(lambda: None, ""), last], n_cores=2)
    assert not mark.exists()
    done.clear()
    compile_side_by_side([Compilation(compile_until_helped, ""), last], n_cores=2)
    assert mark.exists()
    assert done == ["last"]


SERVE = """
import pandas as pd, tabgrove
from tabgrove.runtime.compiling import announcing_compilation

with announcing_compilation(verbose=1):
    model, rows = tabgrove.load("m"), pd.read_parquet("rows.parquet")
    for X in (rows, rows[:1], rows.iloc[0].to_dict()):
        model.predict_interval(X)
    model.explain(rows[:2])
"""


def test_after_a_models_warm_up_nothing_is_left_to_compile(tmp_path):
    X, signal = mixed_table()
    LinearRegressor(**LINEAR, column_kinds={"town": "text"}).fit(X, signal).save(tmp_path / "m")
    X.to_parquet(tmp_path / "rows.parquet")
    environment = child_environment() | {"NUMBA_CACHE_DIR": os.fspath(tmp_path / "cache")}

    def messages(*arguments):
        how = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, *arguments], check=True, **how).stderr

    assert "Compiling kernels" in messages("-m", "tabgrove", "warm-up", "m")
    assert "Compiling kernels" not in messages("-c", SERVE)
    assert not list((tmp_path / "cache").rglob("solver*"))


def test_warming_up_every_family_works_and_needs_a_cache(run, monkeypatch):
    assert "The kernels for every family are in the cache" in run("warm-up").err
    monkeypatch.setattr(warm_up, "cache_folder", lambda: None)
    assert "Set NUMBA_CACHE_DIR" in run("warm-up", 2).err
