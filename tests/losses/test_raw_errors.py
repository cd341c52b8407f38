import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabgrove.losses.base import LossSettings
from tabgrove.targets.given import Targets
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Classification, Regression

RNG = np.random.default_rng(0)
WEIGHT = RNG.random(50).astype(np.float32)
TARGETS = {
    "two classes": RNG.integers(2, size=(50, 1)),
    "four classes": RNG.integers(4, size=(50, 1)),
    "labels": RNG.integers(2, size=(50, 3)),
    "numbers": 7 + 100 * RNG.normal(size=(50, 1)),
}


@pytest.mark.parametrize("name", TARGETS)
@given(spread=st.floats(0, 6), odd=st.sampled_from([0, 1e30, np.nan]))
def test_the_kernel_gives_the_tasks_own_error(name, spread, odd):
    targets = Targets(TARGETS[name], None)
    if name == "numbers":
        task = Regression.learn(targets, WEIGHT, LossSettings())
    else:
        task = Classification.learn(targets, WEIGHT)
    sample = Sample(None, np.arange(50), task.encode(targets), WEIGHT)
    raw = spread * np.random.default_rng(1).standard_normal((50, task.n_outputs), np.float32)
    raw[0, 0] = odd
    expected = task.error(task.respond(raw), sample)
    assert task.error_of_raw(sample)(raw) == pytest.approx(expected, rel=1e-5, nan_ok=True)
