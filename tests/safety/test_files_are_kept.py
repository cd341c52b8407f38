"""A command replaces only an earlier output of its own kind."""

import contextlib
import os
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabgrove import LinearClassifier, load
from tabgrove.commands import fit
from tabgrove.estimator.supervised import Estimator
from tabgrove.model.fitted import Fitted

LINEAR = "--model linear --set n_bags=1 --set penalty=1"
FIT = f"fit train.csv --target answer {LINEAR}"
ADDITIVE = "--model node --set max_interaction=1 --set n_trees=5 --set n_bags=1"
# Each command with the flag that names its output, and the suffix of that.
WRITERS = {
    "fit": (f"{FIT} --out", "tabgrove"),
    "report": (f"{FIT} --report", "html"),
    "tune": (f"tune train.csv --target answer {LINEAR} --trials 1 --folds 2 --out", "tabgrove"),
    "compare": (f"compare train.csv --target answer {LINEAR} --folds 2 --report", "html"),
    "backtest": (
        f"backtest train.csv --target size --time joined {LINEAR} --origins 1 --out",
        "csv",
    ),
    "predict": ("predict m new.parquet --keep Town --out", "csv"),
    "predict-json": ("predict m new.parquet --out", "json"),
    "predict-parquet": ("predict m new.parquet --out", "parquet"),
    "explain": ("explain m few.csv --keep size --top 9 --out", "csv"),
    "effects": ("effects m --out", "csv"),
    "export": ("export m --out", "onnx"),
}


@pytest.fixture
def with_model(run):
    run(f"fit train.csv --target answer {ADDITIVE} --out m")
    pd.read_csv("train.csv")[:3].to_csv("few.csv", index=False)
    return run


@pytest.mark.parametrize("name", WRITERS)
def test_other_files_are_refused_before_any_work_and_own_outputs_replaced(
    with_model, monkeypatch, name
):
    (line, suffix), run = WRITERS[name], with_model
    out = Path(f"out.{suffix}")
    with contextlib.closing(sqlite3.connect("company.sqlite")) as database:
        pd.read_csv("few.csv").to_sql("orders", database)
    others = [Path(each).read_bytes() for each in ("train.csv", "new.parquet", "company.sqlite")]
    with monkeypatch.context() as patch:
        patch.setattr(Fitted, "predict", None)  # every fit and prediction needs it
        for content in (*others, b'[{"prediction": 1, "mine": 2}]', b"<html></html>", b"\xff"):
            out.write_bytes(content)
            assert f"{out} exists and is not" in run(f"{line} {out}", 2).err
            assert out.read_bytes() == content
    run(f"{line} {out} --overwrite")
    os.utime(out, (0, 0))
    run(f"{line} {out}")
    assert out.stat().st_mtime > 0


def test_a_table_with_more_or_other_columns_is_not_the_same_output(with_model):
    with_model("predict m few.csv --keep size --out p.csv")
    with_model("predict m few.csv --out p.csv", 2)
    pd.read_csv("p.csv").assign(checked="yes").to_csv("p.csv", index=False)
    with_model("predict m few.csv --keep size --out p.csv", 2)


def test_an_empty_file_may_be_replaced_but_never_an_input(with_model):
    Path("made-by-mktemp").touch()
    with_model("predict m few.csv --out made-by-mktemp")
    assert "an input" in with_model("predict m few.csv --out few.csv --overwrite", 2).err
    before = os.dup(0)
    try:
        with open("few.csv") as file:
            os.dup2(file.fileno(), 0)
        assert "an input" in with_model("predict m - --out few.csv --overwrite", 2).err
    finally:
        os.dup2(before, 0)
        os.close(before)


def test_a_model_is_replaced_only_by_one_of_the_same_target(run):
    run(FIT)
    run(f"fit train.csv --target -1 {LINEAR}")  # the same, by its position
    assert "is not a model of 'size'" in run(f"fit train.csv --target size {LINEAR}", 2).err
    table = pd.read_csv("train.csv")
    for y, status in ((table["answer"], 0), (table["answer"].to_numpy(), 2)):
        LinearClassifier(n_bags=1, verbose=0).fit(table[["size"]], y).save("train.tabgrove")
        run(FIT, status)


def test_a_file_that_comes_during_the_fit_is_kept(run, monkeypatch):
    begin = fit.begin
    monkeypatch.setattr(fit, "begin", lambda *given: (Path("m").write_text("mine"), begin(*given)))
    assert "Saved the model as m.new." in run(f"{FIT} --out m").err
    assert Path("m").read_text() == "mine"
    assert list(load("m.new").classes_) == ["no", "yes"]


def test_a_stopped_fit_keeps_its_own_model_and_the_finished_one(run, monkeypatch):
    run(FIT)
    finished, train = Path("train.tabgrove").read_bytes(), Estimator._train

    def stopped(*given):
        train(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(Estimator, "_train", stopped)
    for name in ("train.stopped.tabgrove", "train.stopped-2.tabgrove"):
        assert name in run(f"{FIT} --seed 1 --overwrite", 130).err
        assert load(name).random_state == 1
    assert Path("train.tabgrove").read_bytes() == finished


def test_a_study_is_not_added_to_another_file(run):
    Path("notes.txt").write_text("one line")
    assert "is no journal" in run(f"{WRITERS['tune'][0]} m --study notes.txt", 2).err
    assert Path("notes.txt").read_text() == "one line"


def test_the_demo_leaves_a_users_table_alone(run):
    pd.DataFrame({"mine": np.arange(3)}).to_csv("cancer-new.csv")
    assert "cancer-new.csv exists" in run("demo --out .", 2).err
    assert not Path("cancer-train.csv").exists()
