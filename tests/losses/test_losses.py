"""Every loss in `CASES` has its kernel checked against its twin, and its twin against its value."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics
from torch.testing import assert_close

from tabgrove.losses.catalogue import REGRESSION_LOSSES
from tabgrove.losses.classes import Logistic, Softmax
from tabgrove.losses.deviances import Gamma, Poisson, Tweedie
from tabgrove.losses.objective import Objective, Outputs, Rows, weighted_loss
from tabgrove.losses.ranking import Listwise
from tabgrove.losses.robust import AbsoluteError, Huber, Pinball
from tabgrove.losses.squared import SquaredError
from tabgrove.neural.torch.batches import Batch
from tabgrove.neural.torch.losses import in_torch

RNG = np.random.default_rng(0)
CLASSES, VALUES = RNG.integers(0, 3, 30), RNG.poisson(2, (30, 1)).astype(float)
QUERY = np.sort(np.arange(30) % 4)
CASES = {  # a loss, its targets and its number of outputs
    "softmax": (Softmax(), CLASSES, 3),
    "soft": (Softmax(), RNG.dirichlet(np.ones(3), 30), 3),
    "binary": (Logistic(), CLASSES % 2, 1),
    "labels": (Logistic(), RNG.integers(0, 2, (30, 4)).astype(float), 4),
    "squared": (SquaredError(), VALUES, 1),
    "absolute": (AbsoluteError(), VALUES, 1),
    "pinball": (Pinball(0.8), VALUES, 1),
    "quantiles": (Pinball([0.1, 0.8]), VALUES.repeat(2, 1), 2),
    "poisson": (Poisson(), VALUES, 1),
    "tweedie": (Tweedie(1.3), VALUES, 1),
    "gamma": (Gamma(), VALUES + 0.5, 1),
    "huber": (Huber([0.8, 2.0]), VALUES.repeat(2, 1), 2),
    "listwise": (Listwise(), VALUES, 1),
}
NUMERIC = [name for name, (loss, *_) in CASES.items() if type(loss) in REGRESSION_LOSSES]


def case(name, weight=None):
    loss, y, outputs = CASES[name]
    raw = torch.tensor(np.random.default_rng(1).normal(size=(30, outputs)), requires_grad=True)
    weight = torch.tensor(np.ones(30) if weight is None else weight / weight.mean())
    return in_torch(loss), raw, Batch((), torch.tensor(y), weight, torch.tensor(QUERY))


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("softmax", lambda y, raw, **w: metrics.log_loss(y, softmax(raw, axis=1), **w)),
        ("binary", lambda y, raw, **w: metrics.log_loss(y, expit(raw), **w)),
        ("squared", lambda y, raw, **w: metrics.mean_squared_error(y, raw, **w) / 2),
        ("pinball", lambda y, raw, **w: metrics.mean_pinball_loss(y, raw, alpha=0.8, **w)),
    ],
)
def test_weighted_losses_equal_scikit_learns(name, oracle):
    weight = np.random.default_rng(2).random(30)
    loss, raw, batch = case(name, weight)
    expected = oracle(batch.y.numpy(), raw.detach().numpy(), sample_weight=weight)
    assert loss(raw, batch).item() == pytest.approx(expected)


def test_every_loss_that_users_can_choose_has_a_case():
    assert {type(CASES[name][0]) for name in NUMERIC} == set(REGRESSION_LOSSES)


@pytest.mark.parametrize("name", NUMERIC)
def test_what_training_minimises_moves_as_the_reported_value_does(name):
    (loss, y, n_outputs), (twin, raw, batch) = CASES[name], case(name)
    before, after = (loss.values(loss.link.to_mean(x.detach().numpy()), y) for x in (raw, raw / 2))
    share = 1 if loss.name in ("quantile", "huber") else 0.5
    change = twin(raw, batch) - twin(raw / 2, batch)
    assert change.item() == pytest.approx(share * n_outputs * (before - after).mean())


def test_listwise_loss_is_each_querys_cross_entropy():
    loss, raw, batch = case("listwise")
    expected = 0
    for query in range(4):
        rows = np.flatnonzero(query == QUERY)
        gain = 2 ** VALUES[rows, 0] - 1
        expected -= len(rows) / 30 * (gain / gain.sum()) @ log_softmax(raw.detach()[rows, 0])
    assert loss(raw, batch).item() == pytest.approx(expected)


@pytest.mark.parametrize("name", [name for name in CASES if name != "listwise"])
def test_a_whole_weight_equals_repeating_the_row(name):
    times = np.random.default_rng(2).integers(0, 4, 30)
    loss, raw, weighted = case(name, times.astype(float))
    rows = torch.tensor(np.repeat(np.arange(30), times))
    assert_close(loss(raw, weighted), loss(raw[rows], case(name)[2].take(rows)))


@pytest.mark.parametrize("name", CASES)
def test_the_kernels_loss_and_slopes_are_autograds(name):
    loss, raw, batch = case(name, np.random.default_rng(2).random(30))
    kind = Objective.of(CASES[name][0], raw.shape[1], is_soft=name == "soft")
    targets, weight = batch.y.reshape(30, -1).float().numpy(), batch.weight.float().numpy()
    outputs = Outputs.room(kind, 30)
    outputs.raw[:, :30] = raw.detach().T
    total = weighted_loss(
        kind, Rows(targets, targets, weight, QUERY), np.arange(30), 1 / 30, outputs
    )
    expected = loss(raw, batch)
    assert total / 30 == pytest.approx(expected.item(), rel=1e-5)
    slopes = torch.autograd.grad(expected, raw)[0].T.float()
    assert_close(torch.tensor(outputs.slopes[:, :30]), slopes)
    assert not outputs.slopes[:, 30:].any()
    assert (outputs.curvatures[:, :30] > 0).all()


@given(st.sampled_from([1, 1.2, 1.9, 2]), st.integers(0, 999))
def test_deviances_are_scikit_learns(power, seed):
    loss = {1: Poisson(), 2: Gamma()}.get(power, Tweedie(power))
    predictions, y = np.random.default_rng(seed).lognormal(size=(2, 20, 1))
    y[:5] *= power == 2
    expected = metrics.mean_tweedie_deviance(y, predictions, power=power)
    assert loss.values(predictions, y).mean() == pytest.approx(expected)


def test_huber_loss_is_torchs():
    _, raw, batch = case("squared")
    expected = torch.nn.functional.huber_loss(raw, batch.y.to(raw.dtype), delta=0.8)
    assert in_torch(Huber([0.8]))(raw, batch).item() == pytest.approx(expected.item(), rel=1e-5)
