"""A user's own schedule, loss, optimiser, metrics, callbacks and scaling, in every network."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from exporting import assert_exports
from helpers import MLP, QUICK, labels_of, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score, make_scorer, mean_pinball_loss, roc_auc_score
from sklearn.preprocessing import StandardScaler
from torch.nn import functional

from tabgrove import (
    InputError,
    InputWarning,
    MLPClassifier,
    MLPRegressor,
    NODERanker,
    TabNetPretrainer,
    load,
)

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
LABELS, LABELS_NEW = labels_of(SIGNAL), labels_of(SIGNAL_NEW)
ONE = MLP | {"n_bags": 1, "averaging": None, "patience": None}


def upper_pinball(predictions, y):
    return torch.maximum(0.9 * (y - predictions), 0.1 * (predictions - y))


def test_a_model_with_all_of_them_learns_saves_and_exports(network_regressor, tmp_path):
    seen = []
    model = network_regressor(
        lr_schedule=lambda step: 0.999**step,
        loss_fn=functional.smooth_l1_loss,
        optimizer=partial(torch.optim.NAdam, betas=(0.8, 0.99)),
        callbacks=[seen.append],
        metrics=["r2"],
        scaling="standard",
    ).fit(X, SIGNAL)
    assert model.score(X_NEW, SIGNAL_NEW) > 0.8
    assert {(report.bag, report.epoch) for report in seen} >= {(0, 1), (1, 1)}
    with pytest.warns(InputWarning, match="callbacks and loss_fn and lr_schedule and optimizer"):
        model.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert_array_equal(loaded.predict(X_NEW), model.predict(X_NEW))
    assert loaded.history_.equals(model.history_)
    assert_exports(loaded, tmp_path, X_NEW)


@pytest.mark.parametrize(
    ("settings", "scheduler"),
    [
        (
            {"lr_schedule": "exponential", "decay_rate": 0.5, "decay_steps": 8},
            partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5 ** (1 / 8)),
        ),
        ({"lr_schedule": "cosine"}, partial(torch.optim.lr_scheduler.CosineAnnealingLR, T_max=20)),
    ],
)
@pytest.mark.parametrize("fused", [True, False])
def test_the_schedules_are_torchs(settings, scheduler, fused):
    model = MLPRegressor(**ONE | settings | {"max_epochs": 4}, steps_per_epoch=5, fused=fused)
    optimizer = torch.optim.SGD([torch.zeros(1)], MLP["learning_rate"])
    steps, rates = scheduler(optimizer), []
    for _ in range(20):
        rates += steps.get_last_lr()
        optimizer.step()
        steps.step()
    assert_allclose(model.fit(X, SIGNAL).history_["learning_rate"][1:], rates[4::5])


def test_a_schedule_multiplies_the_rate(network_regressor):
    halved = network_regressor(learning_rate=0.02, lr_schedule=lambda _: 0.5, max_epochs=2)
    plain = network_regressor(learning_rate=0.01, max_epochs=2)
    assert_array_equal(*(model.fit(X, SIGNAL).predict(X) for model in (halved, plain)))


def test_torchs_adam_and_cross_entropy_train_what_ours_do():
    settings = ONE | {"max_epochs": 3, "fused": False, "weight_decay": 0.0}
    theirs = {
        "optimizer": partial(torch.optim.Adam, betas=(0.9, 0.95)),
        "loss_fn": partial(functional.cross_entropy, reduction="none"),
    }
    weight = np.random.default_rng(0).uniform(0.2, 2, len(X))
    ours, own = (MLPClassifier(**settings, **each).fit(X, LABELS, weight) for each in ({}, theirs))
    assert_allclose(own.predict_proba(X), ours.predict_proba(X), atol=2e-3)
    assert_allclose(own.history_["val_score"], ours.history_["val_score"], atol=1e-3)


def test_weight_decay_holds_with_any_optimiser():
    seen = []
    still = {"loss_fn": lambda p, y: 0 * p, "optimizer": torch.optim.SGD, "weight_decay": 0.5}
    MLPRegressor(**ONE, **still, steps_per_epoch=1, callbacks=[seen.append]).fit(X, SIGNAL)
    assert_allclose(seen[1].weights["weights.0"], 0.95 * seen[0].weights["weights.0"], rtol=1e-5)


def test_an_own_loss_sees_the_users_units_and_decides_when_to_stop():
    noise = np.random.default_rng(0).normal(size=(2, len(X)))
    y, y_new = 500 + 40 * (SIGNAL + noise[0]), 500 + 40 * (SIGNAL_NEW + noise[1])
    model = MLPRegressor(**ONE, loss_fn=upper_pinball).fit(X, y, X_val=X_NEW, y_val=y_new)
    predictions = model.predict(X_NEW)
    assert np.mean(y_new < predictions) == pytest.approx(0.9, abs=0.07)
    best = mean_pinball_loss(y_new, predictions, alpha=0.9)
    assert -model.history_["val_score"].max() == pytest.approx(best, rel=1e-3)


def test_a_rankers_own_loss_gets_whole_queries():
    sizes = set()

    def pairwise(scores, relevance, query):
        sizes.update(query.unique(return_counts=True)[1].tolist())
        is_above = (relevance > relevance.T) & (query[:, None] == query)
        return functional.softplus(scores.T - scores)[is_above].mean()

    qid, relevance = np.arange(len(X)) % 40, (SIGNAL > 0) * 1.0
    model = NODERanker(**QUICK, batch_size=64, loss_fn=pairwise).fit(X, relevance, qid=qid)
    assert sizes == {10}
    assert model.score(X, relevance, qid) > 0.95


def test_metrics_are_scikit_learns_for_the_weights_that_are_kept():
    metrics = {"auc": "roc_auc", "f1": make_scorer(f1_score, pos_label="yes")}
    model = MLPClassifier(**ONE, metrics=metrics).fit(X, LABELS, X_val=X_NEW, y_val=LABELS_NEW)
    best = model.history_.loc[model.history_["val_score"].idxmax()]
    auc = roc_auc_score(LABELS_NEW, model.predict_proba(X_NEW)[:, 1])
    assert best["val_auc"] == pytest.approx(auc)
    assert best["val_f1"] == f1_score(LABELS_NEW, model.predict(X_NEW), pos_label="yes")
    model.set_params(validation=None, metrics=["accuracy"]).fit(X, LABELS)
    assert model.history_["train_accuracy"].iloc[-1] == model.score(X, LABELS)


def test_a_callback_sees_each_epoch_and_stops_only_its_bag():
    seen = []

    def stop_the_second(report):
        seen.append((report.bag, report.epoch, report.val_score))
        report.weights["weights.0"][:] = np.nan  # a copy
        return np.True_ if (report.bag, report.epoch) == (1, 2) else None

    model = MLPRegressor(**ONE | {"n_bags": 2, "max_epochs": 4}, callbacks=[stop_the_second])
    history = model.fit(X, SIGNAL).history_.query("step > 0")
    assert list(history["bag"]) == [0, 0, 0, 0, 1, 1]
    assert sorted(seen) == list(history[["bag", "step", "val_score"]].itertuples(index=False))
    assert np.isfinite(model.predict(X)).all()


def test_pretraining_takes_a_schedule_and_callbacks_but_no_loss():
    own = {"lr_schedule": "cosine", "callbacks": [lambda report: report.epoch == 2], "verbose": 0}
    assert list(TabNetPretrainer(**own).fit(X).history_["step"]) == [0, 1, 2]
    with pytest.raises(InputError, match="no target"):
        TabNetPretrainer(loss_fn=upper_pinball).fit(X)


@given(centre=st.floats(-1e6, 1e6), spread=st.floats(1e-3, 1e6))
def test_standard_scaling_is_scikit_learns_far_beyond_the_training_rows(centre, spread):
    x = centre + spread * np.random.default_rng(0).exponential(size=(60, 1))
    new = np.r_[x, centre + spread * np.array([[-300.0], [2000.0]])]
    model = MLPRegressor(**ONE | {"max_epochs": 0}, validation=None, scaling="standard")
    found = model.fit(x, np.arange(60)).torch_inputs(new)
    assert_allclose(found, StandardScaler().fit(x).transform(new), rtol=1e-4, atol=1e-4)


def test_importable_functions_are_pickled_with_the_model():
    model = MLPRegressor(**ONE, loss_fn=functional.l1_loss, optimizer=torch.optim.Adamax)
    copy = pickle.loads(pickle.dumps(model.fit(X, SIGNAL)))
    assert_array_equal(copy.fit(X, SIGNAL).predict(X), model.predict(X))


def test_a_checkpoint_does_not_keep_torchs_optimisers_from_training(tmp_path):
    model = MLPRegressor(**ONE, optimizer=torch.optim.Adamax)
    plain = model.fit(X, SIGNAL).predict(X)
    assert_array_equal(model.set_params(checkpoint=tmp_path).fit(X, SIGNAL).predict(X), plain)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr_schedule": "linear"}, "lr_schedule must be"),
        ({"lr_schedule": lambda step: 1 - step / 3}, "lr_schedule returned -0.33.* for step 4"),
        ({"optimizer": "sgd"}, "such as torch.optim.SGD"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "optimiser's class"),
        ({"optimizer": partial(torch.optim.SGD, lr=1)}, "Give it as learning_rate"),
        ({"optimizer": partial(torch.optim.SGD, nestorov=True)}, "nestorov"),
        ({"loss_fn": lambda p, y: (p - y).abs().mean().item()}, "must return a torch tensor"),
        ({"loss_fn": lambda p, y: (p - y).detach()}, "must return a torch tensor"),
        ({"loss_fn": lambda p, y: (p - y).T}, "for .* rows"),
        ({"loss_fn": functional.mse_loss, "weighted": True}, "reduction='none'"),
        ({"metrics": "r2"}, "metrics must be a list"),
        ({"metrics": {"score": "r2"}}, "metrics must be a list"),
        ({"metrics": ["r3"]}, "metrics='r3' is unknown"),
        ({"callbacks": print}, "callbacks must be a list"),
    ],
)
def test_a_mistake_is_named(settings, message):
    weight = np.linspace(1, 2, len(X)) if settings.pop("weighted", False) else None
    with pytest.raises(InputError, match=message):
        MLPRegressor(**ONE | settings).fit(X, SIGNAL, weight)
