"""Changes within the training range are found, and rows like the training rows raise no alarm."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TREES

from tabgrove import (
    BoostedTreesRegressor,
    DriftWarning,
    InputError,
    LinearRegressor,
    drift,
    load,
    read_table,
    scan_table,
)
from tabgrove.datasets import make_payments

pytestmark = pytest.mark.filterwarnings("error::tabgrove.DriftWarning")
DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize(
    ("column", "change", "kind"),
    [
        ("distance", lambda x: 7.0, "frozen"),
        ("channel", lambda x: "shop", "frozen"),
        ("distance", lambda x: x / 10, "rescaled"),
        ("recent_payments", lambda x: x + 1, "shifted"),
        ("recent_payments", lambda x: x - 0.2, "shifted"),
    ],
)
def test_a_change_within_the_range_is_named(stored, new_payments, column, change, kind):
    model, X = load(stored), new_payments[0][:1000]
    X = X.assign(**{column: change(X[column])})
    with pytest.warns(DriftWarning, match=column) as caught:
        model.predict(X)
    assert len(caught) == 1
    found = drift(model, X)
    assert found.has_drifted
    assert found.columns["change"][:2].tolist() == [kind, ""]
    assert found.columns.index[0] == column


def test_usual_rows_are_quiet_in_batches_of_any_size(stored):
    model, X = load(stored), make_payments(200_000, random_state=5)
    assert not drift(model, X).has_drifted
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(X)
        for size in (50, 200, 1000):
            for start in range(0, 100 * size, size):
                model.predict(X[start : start + size])
    assert len(caught) < 3


def test_the_effect_is_what_restoring_the_column_would_move():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(8000, 2)), columns=["strong", "weak"])
    model = LinearRegressor(n_bags=1).fit(X[:4000], X[:4000] @ [10, 2])
    found = drift(model, X[4000:].assign(strong=0.5, weak=0.5))
    assert found.columns["effect"].tolist() == pytest.approx([10 / 4, 2 / 4], rel=0.1)


def test_a_daily_batch_has_one_time_and_one_weather(tmp_path):
    rng, days = np.random.default_rng(0), np.arange(40).repeat(300)
    X = pd.DataFrame(
        {"day": days, "heat": rng.normal(size=40)[days], "price": rng.normal(size=len(days))}
    )
    y = X["heat"] + X["price"] + days / 10 + rng.normal(size=len(days))
    model = BoostedTreesRegressor(**TREES, time_column="day", nested=False).fit(X, y)
    today = X[-300:].assign(day=60, heat=0.1)
    model.predict(today)
    assert drift(model, today).columns.index.tolist() == ["price"]


def test_new_people_differ_more_than_new_rows_and_that_is_no_drift():
    rng = np.random.default_rng(0)

    def visits(n_people):
        people = np.arange(n_people).repeat(20)
        columns = {"age": rng.normal(size=n_people)[people], "pulse": rng.normal(size=len(people))}
        return pd.DataFrame(columns), people

    X, people = visits(300)
    model = LinearRegressor(n_bags=1, nested=False).fit(X, X.sum(axis=1), groups=people)
    assert not any(drift(model, visits(20)[0]).has_drifted for _ in range(20))
    X = visits(20)[0]
    assert drift(model, X.assign(age=0, pulse=X["pulse"] + 0.7)).columns["change"].all()


def test_a_sorted_file_in_parts_is_judged_whole(stored, new_payments, run, small_parts):
    new_payments[0][:3000].sort_values("distance").to_parquet("rows.parquet")
    load(stored).predict(scan_table("rows.parquet"))
    assert "has frozen" not in (err := run(f"predict {stored} rows.parquet --stream").err)
    assert "shifted" not in err
    assert "No column that matters" in run(f"drift {stored} rows.parquet --stream").out


def test_the_command_exits_with_3_and_shows_the_lost_alerts(stored, new_payments, run):
    new_payments[0][:2000].assign(distance=7, amount=30).to_csv("rows.csv", index=False)
    found = json.loads(run(f"drift {stored} rows.csv --json --report page.html", 3).out)
    assert [each["change"] for each in found["columns"][:3]] == ["frozen", "frozen", ""]
    assert found["alert_rate"] < found["usual_alert_rate"] / 3
    assert found["usual_alert_rate"] == pytest.approx(0.03, abs=0.002)
    assert "<svg" in Path("page.html").read_text("utf-8")
    with warnings.catch_warnings(action="always"):
        assert "'distance' has frozen" in run(f"predict {stored} rows.csv").err


@pytest.mark.parametrize("n_rows", [1, 300])
def test_an_empty_column_or_one_row_ends_no_report(stored, new_payments, tmp_path, n_rows):
    found = drift(load(stored), new_payments[0][:n_rows].assign(amount=None))
    assert found.columns.loc["amount", "change"] == ("missing" if n_rows > 1 else "")
    found.report(tmp_path / "page.html")


def test_an_older_model_says_that_it_cannot_tell():
    model = load(DATA / "format-3" / "node-classifier.tabgrove")
    with pytest.raises(InputError, match="kept no distributions"):
        drift(model, read_table(DATA / "format-3" / "rows.csv"))
