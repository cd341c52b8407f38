"""Thresholds that keep to a share of alerts, a precision or a recall."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from helpers import TREES, mixed_table
from sklearn.metrics import precision_score, recall_score

from tabgrove import BoostedTreesClassifier, InputError, InputWarning, LinearClassifier, load


def test_a_loaded_model_keeps_to_any_budget_on_new_rows(stored, new_payments):
    model, (X, y) = load(stored), new_payments
    assert 0.025 < (model.predict(X) == "fraud").mean() < 0.035
    for goal, measure in {"precision": precision_score, "recall": recall_score}.items():
        said = model.set_params(threshold={goal: 0.7}).predict(X)
        assert measure(y, said, pos_label="fraud") == pytest.approx(0.7, abs=0.07)
        assert ((model.predict_proba(X)[:, 0] >= model.threshold_) == (said == "fraud")).all()


def test_a_budget_counts_real_rows_whatever_the_class_weight_and_can_come_later(new_payments):
    X, y = new_payments
    model = LinearClassifier(class_weight="balanced", n_bags=3).fit(X[:10_000], y[:10_000])
    said = model.set_params(threshold={"alert_rate": 0.05}).predict(X[10_000:])
    assert (said == "fraud").mean() == pytest.approx(0.05, abs=0.01)


def test_a_budget_holds_for_the_mean_of_noisy_bags():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 20))
    y = X[:, 0] + 3 * rng.normal(size=len(X)) > 0
    noisy = {
        "n_trees": 15,
        "learning_rate": 0.3,
        "column_share": 0.3,
        "n_bags": 6,
        "random_state": 0,
    }
    model = BoostedTreesClassifier(**noisy, threshold={"alert_rate": 0.03}).fit(X[:8000], y[:8000])
    new = model.predict_proba(X[8000:])[:, 1]
    assert (new >= np.quantile(model.oof_predictions_[:, 1], 0.97)).mean() < 0.02
    assert 0.023 < model.predict(X[8000:]).mean() < 0.037


def test_each_label_has_its_own_budget():
    X, signal = mixed_table(3000)
    y = pd.DataFrame({"high": signal > 1, "low": signal < 0})
    model = BoostedTreesClassifier(**TREES, threshold={"alert_rate": 0.2}).fit(X[:2000], y[:2000])
    assert model.predict(X[2000:]).mean(axis=0) == pytest.approx(0.2, abs=0.04)


def test_a_goal_out_of_reach_keeps_the_fit_and_names_one_that_is_not(new_payments, run):
    X, y = new_payments
    model = LinearClassifier(threshold={"precision": 0.9}, n_bags=2)
    with pytest.warns(InputWarning, match="predict refuses"):
        model.fit(X[["card_age"]], y).save("m")
    assert model.threshold_ is None
    assert model.predict_proba(X).shape == (len(X), 2)
    X.assign(status=y).to_csv("rows.csv", index=False)
    best = float(re.search(r"'precision': ([\d.]+)", run("predict m rows.csv", 2).err)[1])
    assert "fraud," in run(f"predict m rows.csv --threshold precision={best}").out
    with pytest.raises(InputError, match="The nearest that does"):
        model.set_params(threshold={"precision": best + 0.002}).predict(X)


def test_the_command_flags_an_exact_count(stored, new_payments, run):
    new_payments[0].to_csv("rows.csv", index=False)
    found = pd.read_csv(io.StringIO(run(f"predict {stored} rows.csv --top 200 --stream").out))
    chances = found.groupby("prediction")["probability_fraud"]
    assert chances.size()["fraud"] == 200
    assert chances.min()["fraud"] >= chances.max()["ok"]
    assert "Give one" in run(f"predict {stored} rows.csv --top 2 --threshold 0.5", 2).err
    assert "a budget such as" in run(f"predict {stored} rows.csv --threshold rate=2", 2).err
