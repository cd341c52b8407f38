import os
import signal
from functools import partial
from types import SimpleNamespace

import pytest
from helpers import (
    CLASSIFIERS,
    NETWORK_CLASSIFIERS,
    NETWORK_REGRESSORS,
    REGRESSORS,
    labels_of,
    mixed_table,
)
from hypothesis import settings

from tabgrove.cli import main
from tabgrove.reading import parts

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # or it would report to its makers

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def _each(estimators):
    """A fixture that builds each quick estimator in turn; keywords override its settings."""

    @pytest.fixture(scope="session", params=estimators, ids=lambda entry: entry[0].__name__)
    def build(request):
        return partial(request.param[0], **request.param[1])

    return build


classifier, regressor = _each(CLASSIFIERS), _each(REGRESSORS)
network_classifier, network_regressor = _each(NETWORK_CLASSIFIERS), _each(NETWORK_REGRESSORS)


@pytest.fixture
def ticks():
    """A stand-in for `time`: a hundredth of a second passes at every look."""

    class Clock:
        now = 0.0

        def monotonic(self):
            self.now += 0.01
            return self.now

    return Clock()


@pytest.fixture
def steady_machine(monkeypatch, ticks):
    """A timed blend meets the `ticks`, and finds that it has two cores of the usual speed."""
    monkeypatch.setattr("tabgrove.runtime.clock.time", ticks)
    monkeypatch.setattr("tabgrove.auto.family.measure_cores", lambda _: 2.0)


@pytest.fixture
def usual_ctrl_c():
    """A job that a shell started in the background inherits a SIGINT that is ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def small_parts(monkeypatch):
    """A file of a few hundred rows is read in many parts."""
    monkeypatch.setattr(parts, "PART_BYTES", 4000)
    monkeypatch.setattr(parts, "PART_CELLS", 500)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """The command line, in a folder with train.csv and new.parquet."""
    monkeypatch.chdir(tmp_path)
    (X, signal), (X_new, signal_new) = mixed_table(), mixed_table(seed=1)
    X.assign(answer=labels_of(signal)).to_csv("train.csv", index=False)
    X_new.assign(answer=labels_of(signal_new)).to_parquet("new.parquet")

    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split() if isinstance(line, str) else line)
        out, err = capfd.readouterr()
        assert stop.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run
