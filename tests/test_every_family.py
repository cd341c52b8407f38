"""The main path of every family. `.ci/lowest` runs it on the oldest libraries that we declare."""

from pathlib import Path

import pytest
from exporting import assert_exports
from helpers import FOREST, LINEAR, labels_of, mixed_table
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris, load_wine

from tabgrove import DeepForestClassifier, LinearRegressor, OptunaSearch, load

X, SIGNAL = mixed_table()


def test_it_fits_saves_loads_and_exports(classifier, tmp_path):
    model = classifier().fit(X, labels_of(SIGNAL))
    assert model.score(X, labels_of(SIGNAL)) > 0.8
    model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict_proba(X), model.predict_proba(X))
    assert_exports(model, tmp_path)


@pytest.mark.parametrize("table", [load_iris, load_wine])
def test_forests_with_a_leaf_at_the_root_export(table, tmp_path):
    rows, y = table(return_X_y=True, as_frame=True)
    for seed in range(3):
        model = DeepForestClassifier(**FOREST | {"random_state": seed}).fit(rows, y)
        assert_exports(model, tmp_path, rows)


def test_the_commands_and_a_search_run(run):
    run("fit train.csv --target answer --model linear --out m --report fit.html")
    assert "<svg" in Path("fit.html").read_text(encoding="utf-8")
    for command in ("predict", "explain"):
        assert len(run(f"{command} m new.parquet").out.splitlines()) == 401
    assert "accuracy" in run("evaluate m new.parquet --json").out
    search = OptunaSearch(LinearRegressor(**LINEAR), n_trials=2, cv=2, study="s", verbose=0)
    assert search.fit(X, SIGNAL).score(X, SIGNAL) > 0.9
