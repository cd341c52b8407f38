import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tabgrove import TrainingError
from tabgrove.neural.averaging import CheckpointAverage, MovingAverage
from tabgrove.neural.batches import Batch, Batches
from tabgrove.neural.loop import Stopping, train
from tabgrove.neural.losses import SquaredError
from tabgrove.neural.optimizers import QHAdam


def line_rows(n=8, query=None):
    x = torch.arange(float(n))[:, None]
    return Batch((x / n,), 3 * x / n, torch.ones(n), query)


def fit_line(rate=0.5, max_epochs=50, patience=None, averager=None, **options):
    """Fits y = 3x from a slope of 0; returns the best epoch, last slope and each epoch's slope."""
    network = torch.nn.Linear(1, 1, bias=False)
    network.weight.data.zero_()
    optimizer, slopes = torch.optim.SGD(network.parameters(), rate), []
    best = train(
        network,
        Batches(line_rows(), 8, np.random.default_rng(0)),
        loss=SquaredError(),
        optimizer=optimizer,
        stopping=Stopping(max_epochs, patience),
        averager=averager and averager(network),
        validate=options["validate"](network) if "validate" in options else None,
        scheduler=options["scheduler"](optimizer) if "scheduler" in options else None,
        callbacks=[lambda _: slopes.append(network.weight.item()), *options.get("callbacks", [])],
    )
    return best, network.weight.item(), slopes


def test_the_best_epoch_is_restored_after_patience_runs_out():
    best, slope, slopes = fit_line(patience=3, validate=lambda n: lambda: -abs(n.weight.item() - 2))
    assert best == np.argmin(np.abs(np.array(slopes) - 2))
    assert slope == slopes[best]
    assert len(slopes) - 1 == best + 3


def test_the_start_is_kept_when_nothing_beats_it():
    best, slope, _ = fit_line(patience=2, validate=lambda n: lambda: -n.weight.item())
    assert (best, slope) == (0, 0)


def test_checkpoint_averaging_is_the_mean_of_the_last_five_epochs():
    _, slope, slopes = fit_line(max_epochs=9, averager=CheckpointAverage)
    assert slope == pytest.approx(np.mean(slopes[-5:]))
    assert slopes == fit_line(max_epochs=9)[2]  # training itself goes on from the latest weights


def test_the_moving_average_weighs_steps_geometrically():
    _, slope, slopes = fit_line(max_epochs=9, averager=lambda network: MovingAverage(network, 0.8))
    assert slope == pytest.approx(np.average(slopes[1:], weights=0.8 ** np.arange(8, -1, -1)))


def test_a_callback_stops_training_and_a_scheduler_is_stepped():
    _, _, slopes = fit_line(
        scheduler=lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 2, gamma=0),
        callbacks=[lambda epoch: epoch.number == 4],
    )
    assert slopes[0] < slopes[1] < slopes[2] == slopes[3] == slopes[4] == slopes[-1]
    assert len(slopes) == 5


def test_divergence_is_an_error_with_a_hint():
    with pytest.raises(TrainingError, match="learning_rate"):
        fit_line(rate=1e6)


@given(n=st.integers(1, 120), size=st.integers(1, 200))
def test_an_epoch_has_every_row_once_and_no_lone_leftover(n, size):
    batches = list(Batches(line_rows(n), size, np.random.default_rng(0)))
    assert_close(torch.cat([batch.y for batch in batches]).sort(0).values, line_rows(n).y)
    assert min(map(len, batches)) >= min(2, n, size)
    assert max(map(len, batches)) <= size + 1


def test_queries_stay_whole_unless_longer_than_a_batch():
    query = torch.tensor(np.random.default_rng(0).permutation(np.r_[np.arange(60) // 5, [12] * 40]))
    batches = list(Batches(line_rows(100, query), 16, np.random.default_rng(0), whole_queries=True))
    appearances = np.bincount(np.concatenate([batch.query.unique() for batch in batches]))
    assert appearances.tolist() == [1] * 12 + [3]


def stepped(make_optimizer, gradients):
    weights = torch.ones(gradients.shape[1], requires_grad=True)
    optimizer = make_optimizer([{"params": [weights], "lr": 0.1}])
    for gradient in gradients:
        weights.grad = gradient.clone()
        optimizer.step()
    return weights.detach()


@pytest.mark.parametrize("fused", [True, False])
def test_qhadam_follows_the_formula_and_contains_adam(fused):
    gradients = torch.randn(12, 37, generator=torch.Generator().manual_seed(0))
    adam = stepped(lambda groups: QHAdam(groups, fused=fused), gradients)
    assert_close(adam, stepped(torch.optim.Adam, gradients), atol=1e-4, rtol=0)

    expected, m, v = torch.ones(37), 0, 0
    for t, g in enumerate(gradients, 1):
        m, v = 0.95 * m + 0.05 * g, 0.99 * v + 0.01 * g**2
        above = 0.3 * g + 0.7 * m / (1 - 0.95**t)
        expected -= 0.1 * above / ((0.2 * g**2 + 0.8 * v / (1 - 0.99**t)).sqrt() + 1e-8)
    options = {"nus": (0.7, 0.8), "betas": (0.95, 0.99), "fused": fused}
    assert_close(stepped(lambda groups: QHAdam(groups, **options), gradients), expected)
