"""Columns whose cells are lists of numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import REGRESSORS
from numpy.testing import assert_allclose

from tabgrove import InputError, LinearRegressor, drift, load

VALUES = np.random.default_rng(0).normal(size=(300, 4))
X = pd.DataFrame({"embedding": list(VALUES[:, :3]), "price": VALUES[:, 3]})
Y = VALUES @ [1, -2, 3, 1]


@pytest.fixture(scope="module")
def model():
    return LinearRegressor(n_bags=1, random_state=0).fit(X, Y)


def test_a_vector_is_its_numbers_and_one_column_in_any_container(model):
    flat = LinearRegressor(n_bags=1, random_state=0).fit(VALUES, Y)
    expected = flat.predict(VALUES[:20])
    for rows in (X[:20], X[:20].to_dict("records"), pl.from_pandas(X[:20])):
        assert_allclose(model.predict(rows), expected, atol=0.02)
    assert (
        model.explain(X[:2])
        .top(2)["reason"]
        .str.contains("embedding = (3 numbers)", regex=False)
        .sum()
        == 2
    )
    assert drift(model, X.assign(embedding=[[0, 0, 0]] * 300)).columns["change"].tolist() == [
        "frozen",
        "",
    ]


@pytest.mark.parametrize("entry", REGRESSORS, ids=lambda entry: entry[0].__name__)
def test_every_family_learns_from_vectors_with_gaps(entry):
    rows = X.assign(embedding=[None, [], *X["embedding"][2:]])
    assert entry[0](**entry[1]).fit(rows, Y).score(rows, Y) > 0.3


@pytest.mark.parametrize("cell", [[1, 2], 1.5, "abc", ["a", "b", "c"]])
def test_another_length_is_refused(model, cell):
    with pytest.raises(InputError, match="'embedding' must hold lists of 3 numbers, but row 1"):
        model.predict(X[:2].assign(embedding=[[1, 2, 3], cell]))


@pytest.mark.parametrize("how", ["--stream", "--no-stream"])
def test_the_commands_read_them_from_parquet(run, how):
    X.assign(y=Y).to_parquet("rows.parquet")
    run(f"fit rows.parquet --target y --model linear --out m --report page.html {how}")
    assert "lists of 3" in Path("page.html").read_text("utf-8")
    run(f"predict m rows.parquet --out found.csv {how}")
    assert_allclose(pd.read_csv("found.csv")["prediction"], load("m").predict(X), rtol=1e-5)
    assert "vector column 'embedding'" in run("export m", 2).err
