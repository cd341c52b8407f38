"""The layer for pytorch-tabnet's users, against that library itself."""

import io
import os
import pickle
import zipfile
from importlib import import_module

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tabgrove import InputError, ModelFileError, load
from tabgrove.compat.pytorch_tabnet.augmentations import ClassificationSMOTE, RegressionSMOTE
from tabgrove.compat.pytorch_tabnet.callbacks import Callback
from tabgrove.compat.pytorch_tabnet.metrics import Metric, resolve
from tabgrove.compat.pytorch_tabnet.multitask import TabNetMultiTaskClassifier
from tabgrove.compat.pytorch_tabnet.pretraining import TabNetPretrainer
from tabgrove.compat.pytorch_tabnet.tab_model import TabNetClassifier, TabNetRegressor
from tabgrove.neural.torch.devices import serial_torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
X = np.c_[
    RNG.normal(2, 3, (600, 2)),
    RNG.integers(0, 4, 600),
    RNG.normal(size=600),
    RNG.integers(0, 3, 600),
]
SIGNAL = (X[:, 0] - 2) / 3 + (X[:, 2] == 1)
Y = np.array(["low", "mid", "top"])[np.digitize(SIGNAL, [-0.3, 0.8])]
TASKS = np.c_[np.digitize(SIGNAL, [0, 1]), 5 + (X[:, 3] > 0)]
CATEGORIES = {"cat_idxs": [4, 2], "cat_dims": [3, 4], "cat_emb_dim": [2, 3], "verbose": 0}
FIT = {"batch_size": 64, "virtual_batch_size": 32, "max_epochs": 12}


@pytest.fixture(autouse=True)
def _one_thread():
    with serial_torch():  # the peer is far slower on two when the machine is busy
        yield


def theirs(ours):
    module = ours.__module__.removeprefix("tabgrove.compat.")
    return getattr(import_module(module), ours.__name__)


@pytest.mark.parametrize(
    ("kind", "targets", "settings"),
    [
        (TabNetClassifier, [Y], {"verbose": 0}),
        (TabNetClassifier, [Y], CATEGORIES | {"grouped_features": [[3, 2]], "mask_type": "entmax"}),
        (TabNetRegressor, [np.c_[SIGNAL, X[:, 3]]], CATEGORIES | {"n_shared": 0, "n_a": 5}),
        (TabNetMultiTaskClassifier, [TASKS], CATEGORIES | {"n_independent": 0, "gamma": 1.0}),
        (TabNetPretrainer, [], CATEGORIES | {"n_steps": 2, "n_indep_decoder": 2}),
    ],
)
def test_their_saved_models_predict_the_same(kind, targets, settings, tmp_path):
    peer = theirs(kind)(**settings)
    peer.fit(X, *targets, **FIT | {"max_epochs": 5})
    model, again = kind(), kind()
    model.load_model(peer.save_model(str(tmp_path / "theirs")))
    again.load_model(model.save_model(tmp_path / "ours"))

    method = "predict_proba" if hasattr(peer, "predict_proba") else "predict"
    for loaded in (model, again):
        found, expected = (getattr(each, method)(X) for each in (loaded, peer))
        assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-5, rtol=1e-5)
    if method == "predict_proba":
        assert_array_equal(model.predict(X), peer.predict(X))
    (matrix, masks), (their_matrix, their_masks) = model.explain(X), peer.explain(X)
    assert_allclose(matrix, their_matrix, atol=2e-4, rtol=1e-4)
    assert_allclose(list(masks.values()), list(their_masks.values()), atol=1e-4)


def test_a_training_step_is_theirs(tmp_path):
    settings = CATEGORIES | {"optimizer_fn": torch.optim.SGD, "lambda_sparse": 0.1}
    peer, model = theirs(TabNetClassifier)(**settings), TabNetClassifier()
    whole = {"max_epochs": 1, "batch_size": 600, "virtual_batch_size": 600}  # order is nothing
    peer.fit(X, Y, **whole)
    model.load_model(peer.save_model(str(tmp_path / "m")))
    before = peer.predict_proba(X)
    for each in (peer, model.set_params(optimizer_fn=torch.optim.SGD)):
        each.fit(X, Y, warm_start=True, **whole)
    assert model.history["loss"] == pytest.approx(peer.history["loss"], rel=1e-5)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-3)
    assert np.abs(before - peer.predict_proba(X)).max() > 0.02


@pytest.mark.parametrize(
    "name", ["auc", "accuracy", "balanced_accuracy", "logloss", "mae", "mse", "rmse", "rmsle"]
)
def test_metrics_equal_theirs(name):
    (peer,) = import_module("pytorch_tabnet.metrics").Metric.get_metrics_by_names([name])
    p = np.random.default_rng(0).random(50)
    y, scores = (p > 0.3).astype(int), np.c_[1 - p, p]
    y = np.c_[y, y] if name[-1] == "e" else y
    assert resolve(name)(y, scores) == pytest.approx(peer(y, scores))
    assert resolve(name)._maximize == peer._maximize


def test_a_script_with_every_hook_stops_on_its_last_metric():
    class Gini(Metric):
        def __init__(self):
            self._name, self._maximize = "gini", False

        def __call__(self, y_true, y_score):
            return 1 - y_score[np.arange(len(y_true)), y_true].mean()

    class Counter(Callback):
        batches = 0

        def on_batch_end(self, batch, logs=None):
            self.batches += logs["batch_size"] == 64

        def on_epoch_end(self, epoch, logs=None):
            self.trainer._stop_training = epoch == 19

    model = TabNetClassifier(
        **CATEGORIES,
        optimizer_params={"lr": 0.04, "weight_decay": 1e-5},
        scheduler_fn=torch.optim.lr_scheduler.StepLR,
        scheduler_params={"step_size": 10, "gamma": 0.5},
    )
    model.fit(
        sparse.csr_matrix(X[:500]), Y[:500], [(X[:500], Y[:500]), (X[500:], Y[500:])],
        ["train", "valid"], ["accuracy", Gini], weights=1, callbacks=[counter := Counter()],
        augmentations=ClassificationSMOTE(p=0.1), **FIT | {"max_epochs": 99, "patience": 30},
    )  # fmt: skip
    assert model.history["lr"] == [0.04] * 10 + [0.02] * 10
    assert counter.batches == 20 * 7
    assert model.best_epoch == np.argmin(model.history["valid_gini"])
    assert model.score(X[500:], Y[500:]) == model.history["valid_accuracy"][model.best_epoch] > 0.8
    assert model.feature_importances_.argmax() == 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_weights_draw_rows_and_a_small_table_still_trains():
    y = (np.arange(600) % 10 == 0).astype(int)
    model = TabNetClassifier(verbose=0).fit(X, y, weights={0: 1, 1: 81}, max_epochs=60)
    assert model.predict_proba(X)[:, 1].mean() > 0.5


def test_pretraining_then_regression_with_an_own_loss():
    pretrainer = TabNetPretrainer(**CATEGORIES, n_d=6).fit(X, [X], pretraining_ratio=0.3, **FIT)
    history = pretrainer.history["val_0_unsup_loss_numpy"]
    assert min(history) < 0.9 * history[0]
    model = TabNetRegressor(verbose=0).fit(X, SIGNAL, from_unsupervised=pretrainer, max_epochs=0)
    assert_allclose(model.explain(X)[0], pretrainer.explain(X)[0])
    options = {"loss_fn": torch.nn.L1Loss(), "augmentations": RegressionSMOTE(p=0.1)}
    model.fit(X, SIGNAL, warm_start=True, **options, **FIT | {"max_epochs": 40})
    assert model.score(X, SIGNAL) > 0.95


def test_several_tasks_are_learned_at_once():
    model = TabNetMultiTaskClassifier(verbose=0).fit(X, TASKS, [(X, TASKS)], **FIT)
    assert (np.transpose(model.predict(X)) == TASKS.astype(str)).mean(axis=0).min() > 0.7


def test_a_file_with_code_in_it_is_refused_unrun(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesFolder()}, content := io.BytesIO())
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        archive.writestr("model_params.json", "{}")
        archive.writestr("network.pt", content.getvalue())
    with pytest.raises(ModelFileError, match="more than tensors"):
        TabNetClassifier().load_model(tmp_path / "m.zip")
    assert not (tmp_path / "ran").exists()


def test_bad_input_is_named(tmp_path):
    model = TabNetRegressor(**CATEGORIES).fit(X, SIGNAL, max_epochs=1)
    for x, message in [
        (X + 1, "Column 4 must hold codes"),
        (X * np.nan, "NaN"),
        (X[:, 1:], "shape"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(x)
    for opener in (TabNetClassifier().load_model, load):
        with pytest.raises(ModelFileError, match="class that saved it"):
            opener(model.save_model(tmp_path / "m"))
