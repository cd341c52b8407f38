"""Only the model's own output may end a fit."""

import errno
import os
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import LINEAR, QUICK, child_environment, mixed_table
from numpy.testing import assert_array_equal

from tabgrove import InputWarning, LinearRegressor, NODERegressor, load
from tabgrove.runtime import clock
from tabgrove.storage import checkpoints, modelfile
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import Table

X, SIGNAL = mixed_table()
ONE_KERNEL = """
from tabgrove.runtime.kernels import kernel

@kernel
def twice(x):
    return 2 * x

print(twice(21))
"""


def test_a_damaged_compile_cache_costs_only_a_compilation(tmp_path):
    (script := tmp_path / "job.py").write_text(ONE_KERNEL)
    environment = child_environment() | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def output():
        return subprocess.check_output([sys.executable, script], env=environment, text=True)

    assert output() == "42\n"
    for suffix in ("nbc", "nbi"):
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:30])
        assert output() == "42\n"
        assert file.stat().st_size > 30


def test_a_full_checkpoint_disk_costs_only_the_checkpoint(tmp_path, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    wanted = NODERegressor(**QUICK).fit(X, SIGNAL).predict(X)
    monkeypatch.setattr(checkpoints, "write_model_file", no_room)
    with pytest.warns(InputWarning, match="No space left.*goes on"):
        model = NODERegressor(**QUICK, checkpoint=tmp_path).fit(X, SIGNAL)
    assert_array_equal(model.predict(X), wanted)


def test_two_running_fits_never_share_a_checkpoint(tmp_path):
    with Checkpoint.opened(tmp_path, {}, []) as first, Checkpoint.opened(tmp_path, {}, []) as other:
        assert first.folder != other.folder
    with Checkpoint.opened(tmp_path, {}, []) as resumed:
        assert resumed.folder == first.folder


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigterm_during_the_save_keeps_the_model(run, monkeypatch):
    write = modelfile.write_model_file

    def stopped(*arguments, **keywords):
        monkeypatch.setattr(modelfile, "write_model_file", write)  # a second signal ends at once
        os.kill(os.getpid(), signal.SIGTERM)
        write(*arguments, **keywords)

    monkeypatch.setattr(modelfile, "write_model_file", stopped)
    run("fit train.csv --target answer --model linear --out m", status=130)
    assert set(load("m").classes_) == {"yes", "no"}


def test_a_signal_handler_that_a_library_sets_is_undone():
    before = signal.getsignal(signal.SIGTERM)
    with clock.keeping_signal_handlers():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(15))
    assert signal.getsignal(signal.SIGTERM) is before


def test_a_closed_standard_error_ends_no_fit(monkeypatch):
    class Closed:
        def write(self, _):
            raise BrokenPipeError

        def flush(self):
            raise BrokenPipeError

        def isatty(self):
            return False

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", Closed())
        model = LinearRegressor(**LINEAR | {"verbose": 1}).fit(X, SIGNAL)
    assert model.score(X, SIGNAL) > 0.9


def test_a_tasks_time_in_a_queue_counts_against_its_deadline(monkeypatch):
    sent, later = pickle.dumps(clock.Deadline.after(100)), time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert 30 < pickle.loads(sent).end - clock.now() < 41


def test_a_table_on_disk_is_sent_without_a_copy(tmp_path):
    table = Schema.learn(as_frame(X)).encode(as_frame(X))
    numbers = np.memmap(tmp_path / "n", np.float32, "w+", shape=table.numbers.shape)
    buffers = []
    sent = pickle.dumps(
        Table(numbers, table.codes, table.layout), 5, buffer_callback=buffers.append
    )
    assert len(sent) < numbers.nbytes / 4
    assert any(np.shares_memory(np.asarray(each), numbers) for each in buffers)
