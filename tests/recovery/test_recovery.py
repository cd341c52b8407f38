"""Stopping a fit, and going on after a kill."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import FOREST, QUICK, child_environment, mixed_table
from numpy.testing import assert_array_equal

from tabgrove import (
    DeepForestRegressor,
    InputError,
    LinearRegressor,
    NODERegressor,
    TabNetPretrainer,
    load,
)
from tabgrove.neural import resuming
from tabgrove.runtime.progress import Monitor

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)


class Killed(BaseException):
    """Nothing catches it, so nothing gets to tidy up."""


@pytest.fixture
def at_report(monkeypatch):
    """Call `action` when a fit reports its n-th epoch or level, and count all that it reports."""
    record = Monitor.record
    monkeypatch.setattr(resuming, "_MOST_OVERHEAD", np.inf)

    def arrange(n, action):
        seen = []

        def record_and_act(self, bag, refit, stage, *values):
            record(self, bag, refit, stage, *values)
            seen.extend([stage] * (stage != "trees"))
            if len(seen) == n:
                action()

        monkeypatch.setattr(Monitor, "record", record_and_act)
        return seen

    return arrange


def kill():
    raise Killed


def assert_resumes(build, at_report, folder):
    reports = at_report(-1, None)
    whole = build(n_jobs=1).fit(X, SIGNAL)
    model = build(n_jobs=1, checkpoint=folder)
    for share in (0.4, 0.95):  # inside the first bag, and then the last
        at_report(max(2, round(share * len(reports))), kill)
        with pytest.raises(Killed):
            model.fit(X, SIGNAL)
    kept = {
        path: path.stat().st_mtime_ns
        for path in folder.glob("*/fit.bag*")
        if "work" not in path.name
    }
    at_report(
        len(reports), lambda: kept.update({p: p.stat().st_mtime_ns - t for p, t in kept.items()})
    )
    assert_array_equal(model.fit(X, SIGNAL).predict(X_NEW), whole.predict(X_NEW))
    assert_array_equal(model.oof_predictions_, whole.oof_predictions_)
    assert model.history_.drop(columns="seconds").equals(whole.history_.drop(columns="seconds"))
    assert set(kept.values()) == {0}  # finished bags were not fitted again
    assert not list(folder.iterdir())


def test_a_killed_fit_goes_on_to_the_same_model(regressor, at_report, tmp_path):
    assert_resumes(regressor, at_report, tmp_path)


def test_dropout_and_checkpoint_averages_resume_too(at_report, tmp_path):
    settings = QUICK | {"input_dropout": 0.2, "averaging": "checkpoints", "max_epochs": 8}
    assert_resumes(lambda **more: NODERegressor(**settings, **more), at_report, tmp_path)


@pytest.mark.parametrize(
    ("model", "work"),
    [
        (NODERegressor(**QUICK | {"max_epochs": 6}), "tabgrove.neural.kernel_learner.in_team"),
        (
            DeepForestRegressor(**FOREST | {"max_levels": 6, "patience": None}),
            "tabgrove.deepforest.training._grow_learners",
        ),
    ],
)
def test_one_bag_does_not_repeat_its_epochs_or_levels(
    model, work, at_report, tmp_path, monkeypatch
):
    model.set_params(n_bags=1, checkpoint=tmp_path, random_state=None)
    at_report(5, kill)
    with pytest.raises(Killed):
        model.fit(X, SIGNAL)
    module, name = work.rsplit(".", 1)
    calls, do_work = [], getattr(sys.modules[module], name)
    monkeypatch.setattr(work, lambda *given: calls.append(1) or do_work(*given))
    at_report(-1, None)
    model.fit(X, SIGNAL)
    assert len(calls) == 2
    model.fit(X, -SIGNAL)
    assert len(calls) == 8


@pytest.mark.usefixtures("usual_ctrl_c")
def test_ctrl_c_leaves_the_best_model_so_far_and_is_raised(regressor, at_report):
    model = regressor(n_bags=4, n_jobs=1)
    reports = at_report(2, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, SIGNAL)
    assert len(reports) == 2
    assert model.n_bags_ == (
        2 if isinstance(model, LinearRegressor) else 1
    )  # it reports once a bag
    assert np.isfinite(model.predict(X_NEW)).all()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.usefixtures("usual_ctrl_c")
def test_ctrl_c_during_pretraining_keeps_the_encoder_so_far(at_report):
    settings = {"n_d": 4, "patience": None, "random_state": 0, "verbose": 0}
    after_two_epochs = TabNetPretrainer(**settings, max_epochs=2).fit(X)
    at_report(3, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        (stopped := TabNetPretrainer(**settings, max_epochs=50)).fit(X)
    assert_array_equal(stopped.embed(X_NEW), after_two_epochs.embed(X_NEW))


@pytest.mark.usefixtures("usual_ctrl_c")
def test_the_command_saves_the_encoder_when_it_is_stopped_in_pretraining(run, at_report):
    X_NEW.assign(colour="mauve").to_csv("more.csv", index=False)
    at_report(3, lambda: signal.raise_signal(signal.SIGINT))
    stopped = run("fit train.csv --target answer --model tabnet --unlabelled more.csv --out m", 130)
    assert "Saved the best model so far" in stopped.err
    assert "mauve" in run("inspect m").out
    assert load("m").time_limit is None


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_the_command_saves_on_sigterm_and_resumes_after_sigkill(run, tmp_path):
    line = (
        "fit train.csv --target answer --model deep-forest --set n_bags=12 --set n_jobs=1 --set "
        "verbose=1"
    )
    run(line + " --out whole")
    for number, status in ((signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)):
        command = [
            sys.executable,
            "-m",
            "tabgrove",
            *line.split(),
            "--checkpoint",
            "c",
            "--out",
            number.name,
        ]
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=child_environment()
        ) as process:
            next(said for said in process.stderr if said.startswith("Trained"))
            process.send_signal(number)
            assert process.wait(60) == status
    assert load("SIGTERM").n_bags_ < 12
    assert not (tmp_path / "SIGKILL").exists()
    run(line + " --checkpoint c --out resumed")
    assert_array_equal(load("resumed").predict_proba(X_NEW), load("whole").predict_proba(X_NEW))
    assert load("resumed").checkpoint is None


def test_a_checkpoint_that_cannot_be_written_is_reported_before_training(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"checkpoint=.*cannot be written"):
        NODERegressor(checkpoint=tmp_path / "file").fit(X, SIGNAL)
