"""A capture that fails may spoil CUDA for the whole process, so this file is run on its own."""

import pytest
from gpu_helpers import SHORT, assert_trains_alike
from helpers import MLP

from tabgrove import InputWarning, MLPRegressor
from tabgrove.neural.torch import losses


@pytest.mark.parametrize("n_rows_that_wait", [64, 16], ids=["first capture", "second capture"])
def test_a_step_that_waits_for_the_host_is_taken_uncaptured(
    n_rows_that_wait, on_gpu, replays, monkeypatch
):
    """The rows make six batches of 64 and one of 16, and each size has its graph."""
    per_row = losses.OutputByOutput.per_row

    def waiting(loss, raw, batch):
        if len(raw) == n_rows_that_wait:
            raw.sum().item()
        return per_row(loss, raw, batch)

    monkeypatch.setattr(losses.OutputByOutput, "per_row", waiting)
    with pytest.warns(InputWarning, match="cannot be captured"):
        assert_trains_alike(MLPRegressor, on_gpu, **MLP | SHORT, n_members=1)
    assert len(replays) == (0 if n_rows_that_wait == 64 else 5 * 6 - 3)
