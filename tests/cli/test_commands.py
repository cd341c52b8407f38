import io
import json
import re
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import MEMBERS, SMALL_NODE, labels_of, mixed_table
from numpy.testing import assert_allclose
from scipy.stats import entropy
from sklearn import metrics

from tabgrove import load
from tabgrove.commands import compare
from tabgrove.node.family import NODEFamily
from tabgrove.runtime import clock

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)


def test_fit_then_predict(run):
    fit = run(f"fit train.csv --target answer --out m {SMALL_NODE}")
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
    [
        "deep-forest --set n_trees=5",
        "tabnet --set max_epochs=25",
        "tab-pet --set n_bags=1",
        "mlp --set n_bags=1",
    ],
)
def test_every_family_fits_from_the_command_line(run, family):
    fit = run(f"fit train.csv --target answer --model {family} --set verbose=0 --json")
    assert json.loads(fit.out)["held_out"]["scores"]["accuracy"]["value"] > 0.8


def test_a_threshold_is_stored_scored_and_used(run):
    fit = run(f"fit train.csv --target answer --positive no --threshold 0.05 {SMALL_NODE}")
    assert "Threshold: 0.05" in fit.err
    assert "recall" in fit.out
    found = pd.read_csv(io.StringIO(run("predict train.tabgrove new.parquet").out))
    assert (found["prediction"] == "no").equals(found["probability_no"] >= 0.05)
    assert "needs a regressor" in run("predict train.tabgrove new.parquet --interval 0.9", 2).err


def test_intervals_are_those_of_the_estimator(run):
    X.assign(signal=SIGNAL).to_csv("train.csv", index=False)
    run(f"fit train.csv --target signal {SMALL_NODE}")
    found = pd.read_csv(io.StringIO(run("predict train.tabgrove new.parquet --interval 0.8").out))
    assert list(found) == ["prediction", "lower", "upper"]
    assert_allclose(found.iloc[:, 1:], load("train.tabgrove").predict_interval(X_NEW, 0.8))


def test_unlabelled_rows_pretrain_tabnet(run):
    X_NEW.assign(colour="mauve").to_csv("more.csv", index=False)
    line = "fit train.csv --target answer --unlabelled more.csv --set verbose=0"
    run(line + " --model tabnet --set max_epochs=2 --set n_d=5")
    model = load("train.tabgrove")
    assert "mauve" in model._learned.schema.columns[1].levels
    assert model.n_d_ == 5
    assert "Add --model tabnet" in run(line + " --model node", status=2).err


def test_scores_equal_scikit_learns_and_come_with_interval_and_baseline(run):
    fitted = json.loads(
        run(f"fit train.csv --target answer --test new.parquet --json {SMALL_NODE}").out
    )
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
    fit = run(f"fit r.csv --target y --weight w --group shop --drop noise --json {SMALL_NODE}")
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
    ranked = json.loads(run(f"fit t.csv --target grade --qid q --drop y --json {SMALL_NODE}").out)
    ndcg = ranked["held_out"]["scores"]["ndcg@10"]
    assert ranked["model"] == "NODERanker"
    assert ndcg["value"] > 0.95 > 0.85 > ndcg["baseline"]
    assert "ndcg@10" in run("evaluate t.tabgrove t.csv").out

    assert (
        "the latest rows"
        in run(f"fit t.csv --target y --time joined --drop joined --overwrite {SMALL_NODE}").out
    )
    assert load("t.tabgrove").column_kinds_["joined"] == "ignore"

    run(f"fit t.csv --target y --target size --overwrite {SMALL_NODE}")
    assert run("predict t.tabgrove t.csv").out.splitlines()[0] == "prediction_y,prediction_size"


def test_one_row_of_a_file_reads_as_it_would_among_many(run):
    table = pd.DataFrame({"code": ["1.10", "1.1", "x"] * 50, "id": "0.50", "y": list("abc") * 50})
    table.to_csv("t.csv", index=False)
    table[:1].to_csv("one.csv", index=False)
    run(f"fit t.csv --target y {SMALL_NODE}")
    assert run("predict t.tabgrove one.csv --keep id").out.splitlines()[1].startswith("0.50,a,")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target answer", "absent.csv: No such file"),
        ("fit train.csv --target answers", "train.csv: --target names the column 'answers'"),
        ("fit train.csv --target answer --drop sise", "Is 'size' meant"),
        ("fit train.csv --target answer --model forest", "no model 'forest'"),
        ("fit train.csv --target answer --task cluster", "--task must be"),
        ("fit train.csv --target answer --task ranking", "--qid"),
        ("fit train.csv --target colour --task regression", "'colour' must hold numbers"),
        ("fit train.csv --target answer --model node --set trees=3", "Did you mean n_trees"),
        ("fit train.csv --target answer --model node --set depth=0", "Error: depth must be"),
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
    run(f"fit train.csv --target answer {SMALL_NODE}")
    X.drop(columns="size").to_csv("short.csv", index=False)
    assert "short.csv: The table lacks 1 column" in run("predict train.tabgrove short.csv", 2).err


def test_the_demo_blends_a_good_model_and_ends_by_naming_its_report(run):
    demo = run("demo --json")
    found = json.loads(demo.out)
    assert found["model"] == "AutoClassifier"
    assert found["held_out"]["scores"]["accuracy"]["value"] > 0.93
    assert len(pd.read_csv("tabgrove-demo/cancer-predictions.csv")) == 142
    assert "Leaderboard" in Path(demo.err.splitlines()[-1].split(": ")[1]).read_text()


def test_the_default_is_a_blend_with_a_leaderboard(run):
    out = run(["fit", "train.csv", "--target", "answer", "--set", f"members={MEMBERS}"]).out
    assert re.search(r"Leaderboard.*\n.*weight.*\n *(node|deep-forest) +-0\.\d+ .*%", out)
    assert "add --model" in run("fit train.csv --target answer --set depth=0", 2).err
    assert "members: " in run("inspect train.tabgrove").out


def test_explain_gives_reasons_that_add_up(run):
    run(f"fit train.csv --target answer {SMALL_NODE}")
    found = pd.read_csv(
        io.StringIO(run("explain train.tabgrove new.parquet --top 2 --class NO --keep town").out)
    )
    assert list(found) == [
        "town",
        "row",
        "output",
        "scale",
        "base",
        "value",
        "reason_1",
        "reason_2",
    ]
    assert set(found["output"] + " " + found["scale"]) == {"no probability"}
    assert_allclose(found["value"], load("train.tabgrove").predict_proba(X_NEW)[:, 0], atol=1e-9)
    assert (
        found["reason_1"].str.fullmatch(r"(size = \S+|colour = [a-z]+), [+-]0\.\d+").mean() > 0.95
    )
    assert "--class must be one of" in run("explain train.tabgrove new.parquet --class x", 2).err


def test_evaluate_scores_segments_and_gives_a_lift_table(run):
    run(f"fit train.csv --target answer {SMALL_NODE}")
    found = json.loads(run("evaluate train.tabgrove new.parquet --by colour --json").out)
    y, p = labels_of(SIGNAL_NEW) == "yes", load("train.tabgrove").predict_proba(X_NEW)[:, 1]
    for segment in found["segments"]:
        own = X_NEW["colour"] == segment["source"]
        assert segment["rows"] == own.sum()
        assert segment["scores"]["log_loss"]["value"] == pytest.approx(
            metrics.log_loss(y[own], p[own])
        )
    assert len(found["segments"]) == 3
    top = np.argsort(-p)[:200]
    assert found["lift"][4]["found_share"] == pytest.approx(y[top].sum() / y.sum())
    assert found["lift"][0]["lift"] == pytest.approx(y[top[:40]].mean() / y.mean())
    assert re.search(
        "Lift for yes(.|\n)*By colour", run("evaluate train.tabgrove new.parquet --by colour").out
    )


def test_inspect_describes_a_file_and_a_model(run):
    table = json.loads(run("inspect train.csv --json").out)
    columns = {line["name"]: line for line in table["columns"]}
    assert (table["about"]["rows"], table["about"]["separator"]) == (400, "','")
    assert columns["colour"]["levels"] == ["blue", "green", "red"]
    assert columns["noise"]["missing"] == X["noise"].isna().mean()
    assert columns["joined"]["range"] == [
        str(end.date()) for end in X["joined"].agg(["min", "max"])
    ]

    run(f"fit train.csv --target answer {SMALL_NODE}")
    model = json.loads(run("inspect train.tabgrove --json").out)
    assert model["about"]["target"] == ["answer"]
    assert model["about"]["settings"]["depth"] == 3
    assert model["about"]["versions"]["numpy"] == np.__version__
    assert (
        model["about"]["held-out score"]["value"] < model["about"]["held-out score"]["baseline"] / 2
    )
    assert model["columns"][0]["range"] == pytest.approx(np.sort(X["size"])[[2, -3]], abs=0.01)
    assert "3 level(s): blue, green, red" in run("inspect train.tabgrove").out


def test_compare_puts_every_model_on_the_same_folds(run):
    line = "compare train.csv --target answer --model deep-forest --model lightgbm --folds 2"
    line += " --set n_trees=10"
    found = {each["model"]: each for each in json.loads(run(line + " --json").out)["results"]}
    assert list(found)[-1] == "baseline"
    assert found["baseline"]["scores"]["accuracy"] == pytest.approx(
        labels_of(SIGNAL).value_counts().max() / 400, abs=1e-3
    )
    for name in ("deep-forest", "lightgbm"):
        assert found[name]["scores"]["accuracy"] > 0.9
        assert min(found[name]["spreads"]["log_loss"], found[name]["predict_seconds"]) > 0
    assert "±" in run(line + " --report c.html").out
    assert "lightgbm" in Path("c.html").read_text()
    assert "cannot be compared" in run("compare train.csv --target answer --model svm", 2).err


def test_tune_betters_a_poor_start_saves_the_best_and_goes_on_from_its_study(run):
    line = "tune train.csv --target answer --model deep-forest --set n_trees=3 --folds 2 --study s"
    line += " --set min_samples_leaf=150"  # no tree can split
    first = json.loads(run(line + " --trials 2 --json").out)
    share = (SIGNAL > 0).mean()
    assert first["default_score"] == pytest.approx(-entropy([share, 1 - share]), abs=0.02)
    assert first["best_score"] > first["default_score"] / 2
    assert load("train.tabgrove").get_params().items() >= first["best_settings"].items()

    again = run(line + " --trials 3")
    assert again.err.count("Trial") == 1
    assert "Best of 3 trials" in again.out
    assert "accuracy" in run("evaluate train.tabgrove new.parquet").out


@pytest.mark.parametrize("family", ["auto", "node"])
def test_compare_does_not_time_compilation(run, monkeypatch, family):
    timer = SimpleNamespace(seconds=0.0)

    def tick():
        timer.seconds += 1
        return timer.seconds

    @cache
    def compile_slowly():
        timer.seconds += 1000

    monkeypatch.setattr(compare, "time", SimpleNamespace(perf_counter=tick))
    monkeypatch.setattr(NODEFamily, "warm_up", staticmethod(compile_slowly))
    own = "members=['node']" if family == "auto" else "n_trees=5"
    line = f"compare train.csv --target answer --model {family} --set {own} --set n_bags=1 --json"
    assert json.loads(run(line).out)["results"][0]["fit_seconds"] == 1
    assert timer.seconds > 1000


def test_a_time_limit_and_a_preset_reach_the_estimator(run, monkeypatch, ticks):
    monkeypatch.setattr(clock, "time", ticks)
    line = (
        "fit train.csv --target answer --model node --preset paper --set n_trees=8 --set n_jobs=1"
    )
    run(line + " --set max_epochs=100000 --set patience=none --time-limit 2")
    model = load("train.tabgrove")
    assert (model.init, model.optimizer, model.n_trees) == ("random", "qhadam", 8)
    assert 1.5 < ticks.now < 4
    assert "has no preset 'book'" in run(line.replace("paper", "book"), 2).err


@pytest.mark.parametrize(
    ("flags", "content", "column"),
    [
        ("--separator :", "a:b\n1:2\n3:4\n", {"name": "b", "range": [2, 4]}),
        ("--header 2", "x,y\na,b\nu,v\n", {"name": "b", "levels": ["v"]}),
        ("--header none", "a,b\nu,v\n", {"name": "column_1", "levels": ["b", "v"]}),
        ("--table 2", "x,y\n1,2\n3,4\n\na,b\n5,6\n7,8\n", {"name": "b", "range": [6, 8]}),
        ("--encoding mac-roman", "a,b\n1,é\n".encode("mac-roman"), {"levels": ["é"]}),
        ("--decimal ,", "a;b\nx;1.234\ny;2.000\n", {"range": [1234, 2000]}),
        ("--dates mdy", "a,b\n1,01/02/2024\n", {"range": ["2024-01-02", "2024-01-02"]}),
        (
            "--missing -1 --missing 9",
            "a,b\nx,-1\ny,9\nz,2\nw,3\n",
            {"range": [2, 3], "missing": 0.5},
        ),
    ],
)
def test_each_reading_flag_reaches_the_reader(run, flags, content, column):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    last = json.loads(run(f"inspect t.csv {flags} --json").out)["columns"][-1]
    assert {key: last[key] for key in column} == column


def test_inspect_names_the_sheet_and_the_encoding(run):
    with pd.ExcelWriter("t.xlsx") as book:
        for name, rows in (("May", 3), ("June", 5)):
            X[["size", "noise"]][:rows].to_excel(book, sheet_name=name, index=False)
    about = json.loads(run("inspect t.xlsx --sheet june --json").out)["about"]
    assert (about["sheet"], about["rows"]) == ("June", 5)
    Path("t.csv").write_bytes("город,n\nМосква,1\nКазань,2\n".encode("cp1251"))
    assert "encoding: cp1251" in run("inspect t.csv").out


@pytest.mark.filterwarnings("always::tabgrove.InputWarning")
def test_a_later_file_is_read_as_the_first_was(run):
    days = pd.date_range("2024-01-01", periods=200)
    level = np.where(np.arange(200) % 9, np.arange(200) % 7 + 0.5, -200)
    table = pd.DataFrame(
        {"id": [f"c{i}" for i in range(200)], "Day": days, "level": level, "y": days.month * 1.5}
    )
    table.to_csv("t.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    notices = run(f"fit t.csv --target y {SMALL_NODE}").err
    assert "--missing -200" in notices
    assert "Left out 'id'" in notices

    run(f"fit t.csv --target y --missing -200 {SMALL_NODE}")
    Path("one.csv").write_text("LEVEL ;day;id\n-200;02/03/2024;=cmd\n1,500;02/03/2024;007\n")
    found = pd.read_csv(io.StringIO(run("predict t.tabgrove one.csv --keep id --keep day").out))
    expected = load("t.tabgrove").predict(
        pd.DataFrame({"Day": pd.Timestamp("2024-03-02"), "level": [np.nan, 1.5]})
    )
    assert_allclose(found["prediction"], expected)
    assert found.iloc[:, :2].to_numpy().tolist() == [["'=cmd", "02/03/2024"], ["007", "02/03/2024"]]


@pytest.mark.filterwarnings("always::tabgrove.InputWarning")
def test_without_a_header_the_target_is_named_by_position(run):
    table = pd.concat(
        [labels_of(SIGNAL).replace("yes", "Yes").where(X.index > 9, " YES"), X[["size", "noise"]]],
        axis=1,
    )
    table.to_csv("t.data", header=False, index=False)
    table.iloc[:1, 1:].to_csv("one.data", header=False, index=False)
    assert "named by position" in run(f"fit t.data --target 0 {SMALL_NODE}").err
    assert load("t.tabgrove").classes_.tolist() == ["Yes", "no"]
    found = pd.read_csv(io.StringIO(run("predict t.tabgrove one.data").out))
    assert_allclose(
        found.iloc[:, 1:],
        load("t.tabgrove").predict_proba(
            table.iloc[:1, 1:].set_axis(["column_1", "column_2"], axis=1)
        ),
    )


@pytest.mark.parametrize("name", ["train.csv", "new.parquet"])
def test_every_command_gives_the_same_in_parts(run, small_parts, name):
    fit = json.loads(
        run(f"fit {name} --target answer --drop noise --out m --stream --json {SMALL_NODE}").out
    )
    assert (fit["rows"], fit["held_out"]["rows"], len(fit["columns"])) == (400, 400, 6)
    assert fit["held_out"]["scores"]["accuracy"]["value"] > 0.9
    for command in (
        "predict m {} --keep town",
        "explain m {} --top 1",
        "evaluate m {} --by colour",
    ):
        assert (
            run(command.format(name) + " --stream").out
            == run(command.format(name) + " --no-stream").out
        )
    run(f"predict m {name} --stream --keep town --out p.parquet")
    assert len(pd.read_parquet("p.parquet")) == 400


def test_outputs_are_checked_before_any_work(run):
    assert (
        "would overwrite"
        in run(f"fit train.csv --target answer --out m --report m {SMALL_NODE}", 2).err
    )
    assert (
        "cannot be written"
        in run(f"fit train.csv --target answer --out /proc/m {SMALL_NODE}", 2).err
    )
    assert not Path("m").exists()


@pytest.mark.filterwarnings("default::tabgrove.NoSkillWarning")
def test_a_fit_on_noise_says_that_it_is_useless(run):
    rng = np.random.default_rng(0)
    pd.DataFrame({"x": np.arange(80) % 2, "y": rng.normal(size=80)}).to_csv(
        "noise.csv", index=False
    )
    said = run(f"fit noise.csv --target y {SMALL_NODE} --out m").err
    assert "no better than a constant" in " ".join(said.split())
