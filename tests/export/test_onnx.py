import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from exporting import ODD, assert_exports, feed
from helpers import FOREST, LINEAR, MEMBERS, MLP, QUICK, TABNET, TABPET, mixed_table
from numpy.testing import assert_allclose

from tabgrove import (
    DeepForestClassifier,
    DeepForestRegressor,
    InputError,
    LinearRegressor,
    MLPClassifier,
    NODERanker,
    NODERegressor,
    TabNetRegressor,
    TabPETRegressor,
    load,
)

X, SIGNAL = mixed_table()
CLASSES = pd.qcut(SIGNAL, 3, labels=list("abc")).astype(str)


def test_every_classifier(classifier, tmp_path):
    assert_exports(classifier().fit(X, CLASSES), tmp_path)


def test_a_linear_model_of_close_columns_with_one_missing(tmp_path):
    rng = np.random.default_rng(0)
    before, used = rng.normal(size=(2, 400))
    x = pd.DataFrame({"before": before, "after": before + used / 100})
    model = LinearRegressor(**LINEAR).fit(x, used + before + 0.1 * rng.normal(size=400))
    x.iloc[::2, 1] = np.nan
    assert np.abs(model.predict(x)).max() < 10
    assert_exports(model, tmp_path, x)


def test_every_regressor_with_two_targets(regressor, tmp_path):
    assert_exports(regressor().fit(X, np.c_[SIGNAL, X["size"]]), tmp_path)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (
            NODERegressor(
                **QUICK,
                n_layers=3,
                max_layer_inputs=9,
                extra_outputs=1,
                entmax_alpha=1.3,
                init="random",
            ),
            SIGNAL,
        ),
        (NODERegressor(**QUICK, loss="poisson", choice="softmax"), SIGNAL.abs() / 4),
        (
            DeepForestRegressor(**FOREST | {"max_levels": 4}, min_gain=0, final_estimator="extra"),
            SIGNAL,
        ),
        (DeepForestRegressor(**FOREST, loss="quantile", quantile=0.8), SIGNAL),
        (
            DeepForestClassifier(
                **FOREST, screening=True, threshold=0.2, positive_class="b", patience=3
            ),
            CLASSES,
        ),
        (DeepForestClassifier(**FOREST), np.arange(400) == 7),  # some trees are one leaf
        (
            TabNetRegressor(
                **TABNET | {"number_width": 0}, mask_type="sparsemax", column_groups=[[0, 1]]
            ),
            SIGNAL,
        ),
        (
            TabPETRegressor(
                **TABPET | {"n_blocks": 2, "max_epochs": 3}, backbone="saint", encoding="learned"
            ),
            SIGNAL,
        ),
        (TabPETRegressor(**TABPET | {"n_blocks": 2, "max_epochs": 3}, encoding=None), SIGNAL),
        (TabPETRegressor(**TABPET | {"max_epochs": 3}, backbone="tabtransformer"), SIGNAL),
        (MLPClassifier(**MLP, threshold="f1"), np.c_[SIGNAL > 0, X["member"]]),
        (MLPClassifier(**MLP, threshold=0.9, column_kinds={"noise": "ignore"}), (SIGNAL > 0) * 5),
    ],
    ids=lambda each: type(each).__name__,
)
def test_settings_that_change_the_graph(model, y, tmp_path):
    assert_exports(model.fit(X, y), tmp_path)


@pytest.mark.parametrize("columns", [["colour"], ["joined"]])
def test_a_ranker_on_one_kind_of_column(columns, tmp_path):
    model = NODERanker(**QUICK).fit(X[columns], SIGNAL > 0, qid=X.index // 10)
    assert_exports(model, tmp_path, ODD[columns])


def test_dates_in_each_iso_form_and_names_that_the_graph_uses(tmp_path):
    days = pd.DataFrame(
        {"t0": pd.date_range("1899-12-01", periods=400, freq="3001h"), "prediction": 1.0}
    )
    model = NODERegressor(**QUICK, validation="random").fit(
        days, days["t0"].dt.day_of_year + days["t0"].dt.hour * 9.5
    )
    model.to_onnx(tmp_path / "m.onnx")
    texts = np.array(["2000-02-29", "1900-03-01T05:30", "2024-12-31 23:59:59", ""], object)
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"t0": texts, "prediction_input": np.ones(4)}
    )
    assert_allclose(found[0], model.predict({"t0": texts, "prediction": 1.0}), rtol=1e-5)


def test_what_cannot_be_exported_is_named_at_fit_and_at_export(tmp_path, capfd):
    model = DeepForestClassifier(**FOREST | {"verbose": 1}, input_shape=(8,), scan_trees=2)
    model.fit(np.random.default_rng(0).random((60, 8)), CLASSES[:60])
    assert "ONNX cannot hold scanning (input_shape)" in capfd.readouterr().err
    with pytest.raises(InputError, match="input_shape"):
        model.to_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_an_exported_blend_needs_only_onnxruntime_and_numpy(run):
    run(
        [
            "fit",
            "train.csv",
            "--target",
            "answer",
            "--set",
            f"members={MEMBERS}",
            "--set",
            "n_bags=2",
        ]
    )
    run("export train.tabgrove --out m.onnx")
    np.savez("rows.npz", **feed(ODD))
    script = """
import sys
sys.modules.update(dict.fromkeys(["tabgrove", "torch", "pandas", "sklearn", "numba", "onnx"]))
import numpy, onnxruntime
rows = dict(numpy.load("rows.npz", allow_pickle=True))
numpy.save("out.npy", onnxruntime.InferenceSession("m.onnx").run(["probabilities"], rows)[0])
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)
    assert_allclose(np.load("out.npy"), load("train.tabgrove").predict_proba(ODD), atol=1e-4)
