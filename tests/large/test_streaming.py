"""Fitting from files that are never loaded."""

import gc
import tempfile

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import MLP, QUICK, labels_of, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn import metrics

from tabgrove import (
    InputError,
    InputWarning,
    MLPRegressor,
    NODEClassifier,
    NODERanker,
    read_table,
    scan_table,
)
from tabgrove.neural import shuffling
from tabgrove.reading import sources
from tabgrove.targets.given import Targets
from tabgrove.targets.tally import Tally
from tabgrove.targets.tasks import Classification

X, SIGNAL = mixed_table(1000)
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
TABLE = X.assign(y=SIGNAL)
pytestmark = pytest.mark.usefixtures("small_parts")


def test_every_family_fits_from_a_folder(regressor, tmp_path):
    TABLE.to_parquet(tmp_path / "t", partition_cols=["colour"])
    model = regressor().fit(scan_table(tmp_path / "t", drop=["noise"]), "y")
    assert set(model.feature_names_in_) == set(X) - {"noise"}
    assert model.score(X_NEW, SIGNAL_NEW) > 0.9
    assert_allclose(
        model.predict(scan_table(tmp_path / "t")),
        model.predict(read_table(tmp_path / "t")),
        atol=1e-5,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_text_file_in_parts_is_the_whole_file(tmp_path, encoding):
    notes = [f'say "hi"\n{i};' if i < 900 else "é" for i in range(1000)]
    TABLE.assign(note=notes).to_csv(
        tmp_path / "t.gz",
        sep=";",
        decimal=",",
        date_format="%d/%m/%Y",
        encoding=encoding,
        index=False,
    )
    table = scan_table(tmp_path / "t.gz")
    assert table.n_rows == 1000
    parts = list(table.parts())
    assert len(parts) > 10
    assert_frame_equal(
        pd.concat(parts, ignore_index=True), read_table(tmp_path / "t.gz"), check_dtype=False
    )


def test_the_schema_comes_from_all_over_a_sorted_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "SAMPLE_ROWS", 1000)
    pd.DataFrame({"at": range(9000), "code": ["1"] * 8000 + ["x"] * 1000}).to_csv(
        tmp_path / "t.csv", index=False
    )
    sample = scan_table(tmp_path / "t.csv").sample
    assert 400 < len(sample) <= 1000
    assert sample["at"].mean() == pytest.approx(4500, rel=0.1)
    assert set(sample["code"]) == {"1", "x"}


def test_a_sorted_file_trains_as_well_as_a_shuffled_one(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "_BLOCK", 4)
    monkeypatch.setattr(shuffling, "_BLOCKS_AT_ONCE", 32)
    errors = []
    for table in (TABLE, TABLE.sort_values("y")):
        table.to_parquet(tmp_path / "t")
        model = MLPRegressor(**MLP | {"max_epochs": 4}, validation=None).fit(
            scan_table(tmp_path / "t"), "y"
        )
        errors.append(metrics.root_mean_squared_error(SIGNAL_NEW, model.predict(X_NEW)))
    assert errors[1] < 1.3 * errors[0] < 0.5


@given(n_rows=st.integers(1, 1500), size=st.integers(1, 400))
def test_shuffled_blocks_give_every_row_once(n_rows, size):
    windows = shuffling.Shuffler(n_rows, size, np.random.default_rng(0), in_blocks=True)
    found = np.concatenate([order[cuts[0] : cuts[-1]] for order, cuts in windows])
    assert sorted(found) == list(range(n_rows))


def test_columns_give_labels_weights_groups_times_and_queries(tmp_path):
    table = X.assign(
        y=labels_of(SIGNAL).where(X.index > 4),
        w=X.index % 3,
        q=X.index // 10,
        grade=(SIGNAL > 0) * 1,
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(InputWarning, match="left out 5 row"):
        model = NODEClassifier(**QUICK, time_column="joined").fit(
            scan_table(tmp_path / "t.csv", drop=["grade"]), "y", "w", groups="q"
        )
    assert list(model.feature_names_in_) == list(X)
    assert X["joined"][5:][~np.isnan(model.oof_predictions_[:, 0])].min() > X["joined"].quantile(
        0.8
    )
    ranker = NODERanker(**QUICK).fit(scan_table(tmp_path / "t.csv", drop=["y"]), "grade", qid="q")
    assert ranker.score(table, table["grade"], table["q"]) > 0.95
    with pytest.raises(InputError, match="give y as the name"):
        NODEClassifier().fit(scan_table(tmp_path / "t.csv"), table["y"])


def test_the_cache_is_gone_after_a_fit_and_after_an_error(tmp_path, monkeypatch):
    (cache := tmp_path / "cache").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(cache))
    TABLE.to_parquet(tmp_path / "t")
    model = MLPRegressor(**MLP).fit(scan_table(tmp_path / "t"), "y")
    with pytest.raises(InputError, match="scoring"):
        MLPRegressor(**MLP, scoring="roc_auc").fit(scan_table(tmp_path / "t"), "y")
    gc.collect()
    assert not list(cache.iterdir())
    assert not [each for each in psutil.Process().memory_maps() if str(cache) in each.path]
    assert model.score(X_NEW, SIGNAL_NEW) > 0.9


def test_scores_of_many_parts_need_few_rows_kept():
    rng = np.random.default_rng(0)
    p = rng.random(100_000)
    y = (rng.random(100_000) < p) * 1
    tally = Tally(
        Classification.learn(Targets(y[:, None], None), np.ones(len(y))), most_kept=20_000
    )
    for part in np.split(np.argsort(p), 20):
        tally.add(np.c_[1 - p, p][part], y[part], np.ones(len(part)), None, None)
    loss, auc = tally.scores()["log_loss"], tally.scores()["roc_auc"]
    assert len(tally.kept.y) <= 20_000
    assert loss.value == pytest.approx(metrics.log_loss(y, p))
    assert loss.high - loss.low == pytest.approx(
        3.92 * np.log(np.where(y, p, 1 - p)).std() / 100_000**0.5, rel=0.2
    )
    assert auc.low < metrics.roc_auc_score(y, p) < auc.high


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_dropped_columns_are_in_neither_the_sample_nor_the_parts(tmp_path, name):
    path = tmp_path / name
    TABLE.to_csv(path, index=False) if name.endswith("csv") else TABLE.to_parquet(path)
    table, expected = scan_table(path, drop=["noise"]), list(TABLE.drop(columns="noise"))
    for _ in ("before the sample is drawn", "and after"):
        assert {tuple(part) for part in table.parts()} == {tuple(expected)}
        assert list(table.sample) == expected
    with pytest.raises(InputError, match="drop names the column 'nose'"):
        NODEClassifier().fit(scan_table(path, drop=["nose"]), "y")
