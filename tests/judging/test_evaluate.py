"""`evaluate` against scikit-learn's metrics, and against the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TREES, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tabgrove import (
    BoostedTreesClassifier,
    InputError,
    LinearClassifier,
    LinearRegressor,
    NODERanker,
    evaluate,
    load,
)
from tabgrove.datasets import make_policies
from tabgrove.targets.ordering import Order


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(1, 4)), max_size=30))
def test_scores_of_the_order_and_its_ladder_are_scikit_learns(rows):
    ranks, is_hit, weight = map(np.array, zip(*rows, (2, True, 1), (3, False, 1), strict=True))
    order, weight = Order.of(chances := ranks / 5, is_hit), weight.astype(float)
    found = order.scores(weight, np.zeros(len(weight), int), np.ones((1, 1)))
    for name in ("average_precision", "roc_auc"):
        expected = getattr(metrics, f"{name}_score")(is_hit, chances, sample_weight=weight)
        assert found[name][0] == pytest.approx(expected)
    steps = np.diff(order.ladder(np.ones(len(weight)), 3)[1], prepend=0) * len(weight)
    assert steps.min() > min(3, len(weight)) - 0.01
    for cut, flagged, hits in order.ladder(weight).T:
        assert flagged == pytest.approx(np.average(chances >= cut, weights=weight))
        assert hits == pytest.approx(np.average((chances >= cut) & is_hit, weights=weight))


def test_a_rare_event_is_scored_at_the_models_threshold_as_the_command_does(
    stored, new_payments, run
):
    model, (X, y) = load(stored), new_payments
    card, said = evaluate(model, X, y, by="channel"), model.predict(X)
    values = card.scores["value"]
    assert values["precision"] == pytest.approx(metrics.precision_score(y, said, pos_label="fraud"))
    assert values["recall"] == pytest.approx(metrics.recall_score(y, said, pos_label="fraud"))
    chances = model.predict_proba(X)[:, 0]
    assert values["average_precision"] == pytest.approx(
        metrics.average_precision_score(y == "fraud", chances)
    )
    assert (card.scores["low"] < values).all()
    assert (values < card.scores["high"]).all()
    assert card.scores.loc["average_precision", "baseline"] == pytest.approx((y == "fraud").mean())
    shop = X["channel"] == "shop"
    assert card.segments.loc[("shop", "accuracy"), "value"] == pytest.approx(
        (said == y)[shop].mean()
    )
    X.assign(status=y).to_parquet("rows.parquet")
    printed = run(f"evaluate {stored} rows.parquet --by channel --report page.html").out
    assert printed == str(card).replace("these rows", "rows.parquet") + "\n"
    assert "Precision against recall" in Path("page.html").read_text("utf-8")
    assert json.loads(run(f"evaluate {stored} rows.parquet --json").out)["about"] == "fraud"


def test_the_realised_cost_is_that_of_the_wrong_decisions(new_payments):
    X, y = new_payments
    costs = {"false_positive": 2, "false_negative": 30}
    model = LinearClassifier(threshold=costs, positive_class="fraud", n_bags=2).fit(
        X[:4000], y[:4000]
    )
    X, y = X[4000:], y[4000:]
    (_, missed), (false_alarms, _) = metrics.confusion_matrix(y, model.predict(X))
    cost = evaluate(model, X, y).scores.loc["cost"]
    assert cost["value"] == pytest.approx((2 * false_alarms + 30 * missed) / len(y))
    assert cost["baseline"] == pytest.approx(30 * (y == "fraud").mean())


@pytest.mark.parametrize("has_labels", [False, True])
def test_each_class_or_label_has_its_scores(has_labels):
    X, signal = mixed_table(900)
    y = pd.qcut(signal, 3, labels=list("abc")).astype(str)
    truth = pd.get_dummies(y).astype(int)
    y = truth if has_labels else y
    model = BoostedTreesClassifier(**TREES).fit(X[:500], y[:500])
    found = evaluate(model, X[500:], y[500:]).classes["value"].unstack()
    recalls = metrics.recall_score(y[500:], model.predict(X[500:]), average=None)
    assert found["recall"].tolist() == pytest.approx(recalls)
    areas = metrics.roc_auc_score(truth[500:], model.predict_proba(X[500:]), average=None)
    assert found["roc_auc"].tolist() == pytest.approx(areas)


def test_training_rows_are_known_and_can_be_scored_out_of_fold(tmp_path):
    X = make_policies(1500, random_state=0)
    y = X.pop("claims")
    model = LinearRegressor(loss="tweedie", exposure_column="years", n_bags=3).fit(X, y)
    assert "flatters" in str(evaluate(model, X, y))
    card = evaluate(model, X, y, out_of_fold=True)
    assert card.totals.tolist() == pytest.approx([y.sum(), model.oof_predictions_.sum()])
    card.report(tmp_path / "page.html")
    with pytest.raises(InputError, match="very rows of the fit"):
        evaluate(model, X[1:], y[1:], out_of_fold=True)


def test_arrays_and_rankers_are_scored_too(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y, qid = (X[:, 0] > 0) * 1, np.arange(300) // 10
    ranker = NODERanker(n_trees=4, n_bags=1, max_epochs=1).fit(X, y, qid=qid)
    card = evaluate(ranker, X, y, qid=qid, by=qid % 2)
    assert card.scores.loc["ndcg@10", "value"] == pytest.approx(ranker.score(X, y, qid))
    card.report(tmp_path / "page.html")
    with pytest.raises(InputError, match="a ranker needs it"):
        evaluate(ranker, X, y)
    with pytest.raises(InputError, match="by must have one value for each of the 300 rows"):
        evaluate(ranker, X, y, qid=qid, by=[1, 2])


@pytest.mark.parametrize("n_rows", [1, 300])
def test_odd_rows_end_no_report_and_text_stays_text(stored, new_payments, tmp_path, n_rows):
    X, y = (each[:n_rows] for each in new_payments)
    X = X.assign(amount=np.nan, distance=1.0)
    card = evaluate(load(stored), X, y, by=y.map({"ok": "<b>\x1b", "fraud": "rare"}))
    assert "recall" not in card.segments.loc["<b>\x1b"].index
    card.report(tmp_path / "page.html")
    assert "<b>" not in card._repr_html_() + (tmp_path / "page.html").read_text("utf-8")
    assert "\x1b" not in str(card)
