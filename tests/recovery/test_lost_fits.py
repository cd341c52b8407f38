"""A fit survives, or ends with a message, whatever happens around it."""

import ctypes
import errno
import signal
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import psutil
import pytest
from helpers import AUTO, LINEAR, child_environment, mixed_table
from numpy.testing import assert_array_equal

from tabgrove import AutoRegressor, InputError, InputWarning, LinearRegressor
from tabgrove.auto import distilling
from tabgrove.errors import gathered, warn
from tabgrove.runtime.clock import repeating_lost_interrupts
from tabgrove.table.scratch import GrowingArray

X, SIGNAL = mixed_table()


def python(program, **options):
    command, pipe = [sys.executable, "-c", program], subprocess.PIPE
    return subprocess.Popen(command, env=child_environment(), stdout=pipe, text=True, **options)


def test_the_blend_is_kept_if_distilling_runs_out_of_memory(monkeypatch):
    def run_out(*_):
        raise MemoryError

    monkeypatch.setattr(distilling, "recombined_rows", run_out)
    with pytest.warns(InputWarning, match="MemoryError. The blend is kept"):
        model = AutoRegressor(**AUTO, compact=True).fit(X, SIGNAL)
    assert_array_equal(model.predict(X), AutoRegressor(**AUTO).fit(X, SIGNAL).predict(X))


def test_room_on_disk_is_taken_before_it_is_mapped_and_a_full_disk_is_named(monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with GrowingArray(8, np.float32) as room:
        room.append_zeros(1000)
        assert room._file.tell() == room.mapped().nbytes == 32_000
        monkeypatch.setattr(room._file, "write", refuse)
        with pytest.raises(InputError, match=r"No space left.*TMPDIR"):
            room.append_zeros(1)


@pytest.mark.usefixtures("usual_ctrl_c")
def test_a_ctrl_c_inside_a_callback_from_c_is_not_lost():
    def compile_and_go_on():
        ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
        for _ in range(1000):
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), repeating_lost_interrupts():
        compile_and_go_on()


def test_a_compiling_process_ends_with_the_one_that_it_helps():
    program = (
        "from tabgrove.runtime.compiling import _start_python\n"
        "print((helper := _start_python('while True: pass')).pid, flush=True); helper.wait()"
    )
    with python(program) as fit:
        helper = psutil.Process(int(fit.stdout.readline()))
        fit.kill()
    for _ in range(300):
        if not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.1)
    helper.kill()
    pytest.fail("it still runs")


def test_a_fit_in_a_thread_outlasts_the_main_script():
    program = (
        "import threading\n"
        "from helpers import *\n"
        "def fit():\n"
        "    threading.main_thread().join()\n"
        "    X, y = mixed_table()\n"
        "    print(AutoRegressor(**AUTO, n_jobs=2).fit(X, y).score(X, y))\n"
        "threading.Thread(target=fit).start()"
    )
    with python(program) as script:
        assert float(script.stdout.read()) > 0.9


def test_keeping_back_warnings_in_one_thread_spares_the_others():
    with pytest.warns(InputWarning, match="elsewhere") as told, gathered() as kept:  # noqa: PT031
        (other := threading.Thread(target=warn, args=["elsewhere"])).start()
        other.join()
        warn("here")
    assert (len(told), list(map(str, kept))) == (1, ["here"])


def test_fits_in_threads_leave_no_filter_that_would_silence_a_warning():
    before, table = set(warnings.filters), X[:150]
    fits = [
        threading.Thread(target=LinearRegressor(**LINEAR).fit, args=(table, SIGNAL[:150]))
        for _ in range(6)
    ]
    for step in ("start", "join"):
        for each in fits:
            getattr(each, step)()
    added = set(warnings.filters) - before
    assert not [x for x in added if x[0] == "ignore" and issubclass(InputWarning, x[2])]
    assert {x for x in before if x[0] == "error"} <= set(warnings.filters)
