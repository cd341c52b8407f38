import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tabgrove import TrainingError
from tabgrove.losses.squared import SquaredError
from tabgrove.neural.loop import Scores, Stopping, train
from tabgrove.neural.shuffling import Shuffler
from tabgrove.neural.torch.batches import Batch, Batches
from tabgrove.neural.torch.losses import in_torch
from tabgrove.neural.torch.optimizers import QHAdam
from tabgrove.neural.torch.torch_learner import TorchLearner


def line_rows(n=8, query=None):
    x = torch.arange(float(n))[:, None]
    return Batch((x / n,), 3 * x / n, torch.ones(n), query)


def batches_of(n, size, query=None):
    shuffler = Shuffler(n, size, np.random.default_rng(0), query)
    rows = line_rows(n, None if query is None else torch.tensor(query))
    return Batches(rows, shuffler, torch.device("cpu"))


def fit_line(rate=0.5, max_epochs=50, patience=None, decay=0.0, score=None, stop=None, **options):
    """Fit y = 3x from a slope of 0. Return the best epoch, its slope, and each epoch's slope."""
    network = torch.nn.Linear(1, 1, bias=False)
    network.weight.data.zero_()
    optimizer, slopes = torch.optim.SGD(network.parameters(), rate), []
    weights, best = train(
        TorchLearner(network, batches_of(8, 8), in_torch(SquaredError()), optimizer, decay),
        Stopping(max_epochs, patience),
        validate=lambda weights: Scores(score(weights["weight"].item())) if score else Scores(),
        record=lambda _: slopes.append(network.weight.item()),
        wants_to_stop=lambda epoch, _: epoch.number == stop,
        **options,
    )
    return best, weights["weight"].item(), slopes


def test_the_best_epoch_is_restored_after_patience_runs_out():
    best, slope, slopes = fit_line(patience=3, score=lambda slope: -abs(slope - 2))
    assert best == np.argmin(np.abs(np.array(slopes) - 2))
    assert slope == slopes[best]
    assert len(slopes) - 1 == best + 3


def test_the_start_is_kept_when_nothing_beats_it():
    best, slope, _ = fit_line(patience=2, score=lambda slope: -slope)
    assert (best, slope) == (0, 0)


def test_checkpoint_averaging_is_the_mean_of_the_last_five_epochs():
    _, slope, slopes = fit_line(max_epochs=9, epochs_in_mean=5)
    assert slope == pytest.approx(np.mean(slopes[-5:]))
    assert slopes == fit_line(max_epochs=9)[2]  # training itself goes on from the latest weights


def test_the_moving_average_weighs_steps_geometrically():
    _, slope, slopes = fit_line(max_epochs=9, decay=0.8)
    assert slope == pytest.approx(np.average(slopes[1:], weights=0.8 ** np.arange(8, -1, -1)))


def test_a_callback_stops_training():
    assert len(fit_line(stop=4)[2]) == 5


@given(n=st.integers(1, 120), size=st.integers(2, 200), n_steps=st.integers(1, 40))
def test_an_epoch_of_steps_has_that_many_full_batches_and_no_row_twice_in_a_pass(n, size, n_steps):
    passes = list(Shuffler(n, size, np.random.default_rng(0), n_steps=n_steps))
    sizes = np.concatenate([np.diff(cuts) for _, cuts in passes])
    assert len(sizes) == n_steps
    assert set(sizes) <= {min(n, size), size + 1}  # a lone leftover row joins a batch
    assert all(len(set(order[: cuts[-1]])) == cuts[-1] for order, cuts in passes)


def test_divergence_is_an_error_with_a_hint():
    with pytest.raises(TrainingError, match="learning_rate"):
        fit_line(rate=1e6)


@given(n=st.integers(1, 120), size=st.integers(1, 200))
def test_an_epoch_has_every_row_once_and_no_lone_leftover(n, size):
    batches = list(batches_of(n, size))
    assert_close(torch.cat([batch.y for batch in batches]).sort(0).values, line_rows(n).y)
    assert min(map(len, batches)) >= min(2, n, size)
    assert max(map(len, batches)) <= size + 1


def test_queries_stay_whole_unless_longer_than_a_batch():
    query = np.random.default_rng(0).permutation(np.r_[np.arange(60) // 5, [12] * 40])
    batches = list(batches_of(100, 16, query))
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
