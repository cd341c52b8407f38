import numpy as np
import pytest
import torch
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from tabgrove.neural import losses, objective
from tabgrove.neural.batches import Batch
from tabgrove.neural.objective import Objective, Outputs, Rows, weighted_loss


class SoftClasses:
    def __call__(self, raw, batch):
        return (batch.weight * cross_entropy(raw, batch.y, reduction="none")).mean()


RNG = np.random.default_rng(0)
CLASSES, VALUES = RNG.integers(0, 3, 30), RNG.poisson(2, (30, 1)).astype(float)
QUERY = np.sort(np.arange(30) % 4)
CASES = {
    "softmax": (losses.Softmax(), CLASSES, 3),
    "soft": (SoftClasses(), RNG.dirichlet(np.ones(3), 30), 3),
    "binary": (losses.Logistic(), CLASSES % 2, 1),
    "labels": (losses.Logistic(), RNG.integers(0, 2, (30, 4)).astype(float), 4),
    "squared": (losses.SquaredError(), VALUES, 1),
    "pinball": (losses.Pinball(0.8), VALUES, 1),
    "poisson": (losses.Poisson(), VALUES, 1),
    "quantiles": (losses.Pinball([0.1, 0.8]), VALUES.repeat(2, 1), 2),
    "tweedie": (losses.Tweedie(1.3), VALUES, 1),
    "gamma": (losses.Tweedie(2), VALUES + 0.5, 1),
    "huber": (losses.Huber([0.8, 2]), VALUES.repeat(2, 1), 2),
    "listwise": (losses.Listwise(), VALUES, 1),
}


def case(name, weight=None):
    loss, y, outputs = CASES[name]
    raw = torch.tensor(np.random.default_rng(1).normal(size=(30, outputs)), requires_grad=True)
    weight = torch.tensor(np.ones(30) if weight is None else weight / weight.mean())
    return loss, raw, Batch((), torch.tensor(y), weight, torch.tensor(QUERY))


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


def test_poisson_loss_moves_as_half_the_deviance():
    loss, raw, batch = case("poisson")
    deviances = [metrics.mean_poisson_deviance(VALUES, r.detach().exp()) for r in (raw, raw / 2)]
    change = loss(raw, batch) - loss(raw / 2, batch)
    assert change.item() == pytest.approx((deviances[0] - deviances[1]) / 2)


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


KINDS = {
    "softmax": objective.SOFTMAX,
    "binary": objective.LOGISTIC,
    "labels": objective.LOGISTIC,
    "squared": objective.SQUARED_ERROR,
    "pinball": objective.PINBALL,
    "soft": objective.SOFT_CLASSES,
    "poisson": objective.POISSON,
    "quantiles": objective.PINBALL,
    "tweedie": objective.TWEEDIE,
    "gamma": objective.TWEEDIE,
    "huber": objective.HUBER,
    "listwise": objective.LISTWISE,
}
PARAMETERS = {"quantiles": [0.1, 0.8], "tweedie": 1.3, "gamma": 2.0, "huber": [0.8, 2]}


@pytest.mark.parametrize("name", CASES)
def test_the_kernels_loss_and_slopes_are_autograds(name):
    loss, raw, batch = case(name, np.random.default_rng(2).random(30))
    kind = Objective(KINDS[name], raw.shape[1], np.full(raw.shape[1], PARAMETERS.get(name, 0.8)))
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


@pytest.mark.parametrize(("name", "power"), [("tweedie", 1.3), ("gamma", 2)])
def test_tweedie_loss_moves_as_half_the_deviance(name, power):
    loss, raw, batch = case(name)
    before, after = (
        metrics.mean_tweedie_deviance(batch.y, each.detach().exp(), power=power)
        for each in (raw, raw / 2)
    )
    change = loss(raw, batch) - loss(raw / 2, batch)
    assert change.item() == pytest.approx((before - after) / 2, rel=1e-5)


def test_huber_loss_is_torchs():
    _, raw, batch = case("squared")
    expected = torch.nn.functional.huber_loss(raw, batch.y.to(raw.dtype), delta=0.8)
    assert losses.Huber([0.8])(raw, batch).item() == pytest.approx(expected.item(), rel=1e-5)
