import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import labels_of, mixed_table
from numpy.testing import assert_allclose
from sklearn import metrics

from tabgrove import load
from tabgrove.cli import main

QUICK = " --set n_trees=30 --set depth=3 --set max_epochs=2 --set n_bags=2"
X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    X.assign(answer=labels_of(SIGNAL)).to_csv("train.csv", index=False)
    X_NEW.assign(answer=labels_of(SIGNAL_NEW)).to_parquet("new.parquet")

    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main((line + QUICK * line.startswith("fit") if "=0" not in line else line).split())
        out, err = capfd.readouterr()
        assert stop.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run


def test_fit_then_predict(run):
    fit = run("fit train.csv --target answer --model node --out m")
    assert "Task: classification (inferred" in fit.err
    assert "Held-out score (out-of-fold rows, n = 400)" in fit.out
    assert "95% interval" in fit.out

    written = run("predict m new.parquet --keep town").out
    found = pd.read_csv(io.StringIO(written))
    assert list(found) == ["town", "prediction", "probability_no", "probability_yes"]
    assert_allclose(found.iloc[:, 2:], load("m").predict_proba(X_NEW), atol=1e-12)
    assert (found["prediction"] == labels_of(SIGNAL_NEW)).mean() > 0.9

    assert run("predict m new.parquet --out p.parquet").out == ""
    as_json = pd.DataFrame(json.loads(run("predict m new.parquet --json").out))
    pd.testing.assert_frame_equal(as_json, pd.read_parquet("p.parquet"))


@pytest.mark.parametrize(
    "family",
    ["deep-forest --set n_trees=5", "tabnet --set max_epochs=25", "tab-pet --set n_bags=1"],
)
def test_every_family_fits_from_the_command_line(run, family):
    fit = run(f"fit train.csv --target answer --model {family} --set verbose=0 --json")
    assert json.loads(fit.out)["held_out"]["scores"]["accuracy"]["value"] > 0.8


def test_a_threshold_is_stored_scored_and_used(run):
    fit = run("fit train.csv --target answer --positive no --threshold 0.05")
    assert "Threshold: 0.05" in fit.err
    assert "recall" in fit.out
    found = pd.read_csv(io.StringIO(run("predict train.tabgrove new.parquet").out))
    assert (found["prediction"] == "no").equals(found["probability_no"] >= 0.05)
    assert "needs a regressor" in run("predict train.tabgrove new.parquet --interval 0.9", 2).err


def test_intervals_and_the_notice_about_dates(run):
    X.assign(signal=SIGNAL).to_csv("train.csv", index=False)
    assert "--time joined" not in run("fit train.csv --target signal --time joined").err
    assert "--time joined" in run("fit train.csv --target signal").err
    found = pd.read_csv(io.StringIO(run("predict train.tabgrove new.parquet --interval 0.8").out))
    assert list(found) == ["prediction", "lower", "upper"]
    assert_allclose(found.iloc[:, 1:], load("train.tabgrove").predict_interval(X_NEW, 0.8))


def test_unlabelled_rows_pretrain_tabnet(run):
    X_NEW.assign(colour="mauve").to_csv("more.csv", index=False)
    line = "fit train.csv --target answer --unlabelled more.csv --set verbose=0"
    run(line + " --model tabnet --set max_epochs=2 --set n_d=5")
    model = load("train.tabgrove")
    assert "mauve" in model._model.schema.columns[1].levels
    assert model.n_d_ == 5
    assert "Add --model tabnet" in run(line + " --model node", status=2).err


def test_scores_equal_scikit_learns_and_come_with_interval_and_baseline(run):
    fitted = json.loads(run("fit train.csv --target answer --test new.parquet --json").out)
    scores = json.loads(run("evaluate train.tabgrove new.parquet --json").out)["scores"]
    assert scores == fitted["held_out"]["scores"]

    y, p = labels_of(SIGNAL_NEW) == "yes", load("train.tabgrove").predict_proba(X_NEW)[:, 1]
    assert scores["log_loss"]["value"] == pytest.approx(metrics.log_loss(y, p))
    assert scores["roc_auc"]["value"] == pytest.approx(metrics.roc_auc_score(y, p))
    assert scores["roc_auc"]["baseline"] == 0.5
    shares = np.full(400, (SIGNAL > 0).mean())
    assert scores["log_loss"]["baseline"] == pytest.approx(metrics.log_loss(y, shares))
    losses = -np.log(np.where(y, p, 1 - p))
    width = scores["log_loss"]["high"] - scores["log_loss"]["low"]
    assert width == pytest.approx(2 * 1.96 * losses.std() / 20, rel=0.2)


@pytest.mark.filterwarnings("always::tabgrove.InputWarning")
def test_regression_with_weights_groups_and_rows_without_target(run):
    table = X.assign(y=SIGNAL.where(X.index > 4), w=X.index % 3, shop=X.index // 10)
    table.to_csv("r.csv", index=False)
    fit = run("fit r.csv --target y --weight w --group shop --drop noise --json")
    assert "Task: regression" in fit.err
    assert "left out 5 row(s)" in fit.err
    assert set(json.loads(fit.out)["columns"]) == set(X) - {"noise"}

    scores = json.loads(run("evaluate r.tabgrove r.csv --json").out)["scores"]
    pairs, weight = (SIGNAL[5:], load("r.tabgrove").predict(X[5:])), table["w"][5:]
    assert scores["rmse"]["value"] == pytest.approx(
        metrics.root_mean_squared_error(*pairs, sample_weight=weight)
    )
    assert scores["r2"]["value"] == pytest.approx(metrics.r2_score(*pairs, sample_weight=weight))


def test_ranking_time_order_and_several_targets(run):
    table = X.assign(grade=pd.qcut(SIGNAL, 4, labels=False), q=X.index // 10, y=SIGNAL)
    table.to_csv("t.csv", index=False)
    ranked = json.loads(run("fit t.csv --target grade --qid q --drop y --json").out)
    ndcg = ranked["held_out"]["scores"]["ndcg@10"]
    assert ranked["model"] == "NODERanker"
    assert ndcg["value"] > 0.95 > 0.85 > ndcg["baseline"]
    assert "ndcg@10" in run("evaluate t.tabgrove t.csv").out

    assert "the latest rows" in run("fit t.csv --target y --time joined --drop joined").out
    assert load("t.tabgrove").column_kinds_["joined"] == "ignore"

    run("fit t.csv --target y --target size")
    assert run("predict t.tabgrove t.csv").out.splitlines()[0] == "prediction_y,prediction_size"


def test_one_row_of_a_file_reads_as_it_would_among_many(run):
    table = pd.DataFrame({"code": ["1.10", "1.1", "x"] * 50, "id": "0.50", "y": list("abc") * 50})
    table.to_csv("t.csv", index=False)
    table[:1].to_csv("one.csv", index=False)
    run("fit t.csv --target y")
    assert run("predict t.tabgrove one.csv --keep id").out.splitlines()[1].startswith("0.50,a,")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target answer", "absent.csv: No such file"),
        ("fit train.csv --target Answer", "train.csv: --target names the column 'Answer'"),
        ("fit train.csv --target answer --drop sise", "Is 'size' meant"),
        ("fit train.csv --target answer --model forest", "no model 'forest'"),
        ("fit train.csv --target answer --task cluster", "--task must be"),
        ("fit train.csv --target answer --task ranking", "--qid"),
        ("fit train.csv --target answer --task regression", "'answer' must hold numbers"),
        ("fit train.csv --target answer --set trees=3", "Did you mean n_trees"),
        ("fit train.csv --target answer --set depth=0", "Error: depth must be"),
        ("fit train.csv --target answer --set depth", "NAME=VALUE"),
        ("fit train.csv --target answer --out nowhere/m", "does not exist"),
        ("fit train.csv --target answer --out train.csv", "would overwrite an input"),
        ("fit train.csv", "--target"),
        ("predict train.csv train.csv", "not a tabgrove model"),
    ],
)
def test_the_users_mistakes_exit_with_2_and_say_what_to_do(run, line, message):
    assert message in run(line, status=2).err


def test_a_file_that_lacks_a_column_is_named(run):
    run("fit train.csv --target answer")
    X.drop(columns="size").to_csv("short.csv", index=False)
    assert "short.csv: The table lacks 1 column" in run("predict train.tabgrove short.csv", 2).err


def test_the_demo_fits_a_good_model(run):
    assert json.loads(run("demo --json").out)["held_out"]["scores"]["accuracy"]["value"] > 0.93
    assert len(pd.read_csv("tabgrove-demo/cancer-predictions.csv")) == 142
