"""What the tests of the GPU path share."""

import os

import numpy as np
from helpers import mixed_table
from numpy.testing import assert_allclose

X, SIGNAL = mixed_table()
SHORT = {"n_bags": 1, "max_epochs": 5, "batch_size": 64, "validation": None}
ON_CPU = {"device": "cpu", "fused": False}


def assert_trains_alike(build, on_gpu, y=SIGNAL, X=X, fitting=None, **settings):
    """Compare with plain torch on the CPU. Rounding grows with each step, so the fits are short."""
    fitting = fitting or {}
    plain, captured = (
        build(**SHORT | settings | own).fit(X, y, **fitting) for own in (ON_CPU, on_gpu)
    )
    assert_allclose(*(each.history_["train_loss"] for each in (captured, plain)), rtol=0.02)
    method = "predict_proba" if hasattr(plain, "predict_proba") else "predict"
    given = {"related": fitting["related"]} if "related" in fitting else {}
    ours, theirs = (getattr(each, method)(X, **given) for each in (captured, plain))
    assert np.abs(ours - theirs).mean() < 0.02 * theirs.std()


def one_result_and_then(action, _):
    """A part of the GPU benchmark, which a new process can import from here."""
    yield {"process": os.getpid()}
    action()
