"""A made-up shop, as several related tables."""

import os
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd

_START, _N_MONTHS, _FIRST_MONTH = pd.Timestamp("2024-01-01"), 18, 6
_KINDS = ("books", "garden", "games", "kitchen")
_TABLES = """
CREATE TABLE customers (customer INTEGER PRIMARY KEY, region TEXT, joined TEXT);
CREATE TABLE products (product INTEGER PRIMARY KEY, kind TEXT, price REAL);
CREATE TABLE orders (customer INTEGER REFERENCES customers, ordered TEXT,
    product INTEGER REFERENCES products, amount REAL, delivery TEXT);
CREATE TABLE months (customer INTEGER REFERENCES customers, month TEXT, orders_again TEXT);
CREATE TABLE next (customer INTEGER REFERENCES customers, month TEXT);
"""


def make_shop(
    n_customers: int = 1500,
    *,
    database: str | os.PathLike[str] | None = None,
    random_state: int | None = None,
) -> dict[str, pd.DataFrame]:
    """Customers order at their own pace until they leave, which late deliveries hasten.

    "months" says whether each customer ordered in each month, and "next" lists the same question
    for the coming one. With `database`, the tables are also written to that new SQLite file.

    Examples
    --------
    >>> from tabgrove.datasets import make_shop
    >>> list(make_shop(100))
    ['customers', 'products', 'orders', 'months', 'next']
    """
    rng, starts = (
        np.random.default_rng(random_state),
        pd.date_range(_START, periods=_N_MONTHS + 1, freq="MS"),
    )
    n_days, ids = (starts[-1] - _START).days, np.arange(1, n_customers + 1)
    joined, region = (
        rng.integers(0, n_days - 60, n_customers),
        rng.choice(["north", "south", "coast"], n_customers),
    )
    products = pd.DataFrame(
        {
            "product": np.arange(1, 41),
            "kind": np.repeat(_KINDS, 10),
            "price": rng.lognormal(3, 0.6, 40).round(2),
        }
    )
    pace, taste = rng.gamma(2, 0.03, n_customers), rng.integers(len(_KINDS), size=n_customers)
    who = np.repeat(ids - 1, rng.poisson(pace * (n_days - joined)))
    days = rng.uniform(joined[who], n_days)
    who, days = who[order := np.lexsort((days, who))], days[order]
    kind = np.where(
        rng.random(len(who)) < 0.7, taste[who], rng.integers(len(_KINDS), size=len(who))
    )
    is_late = rng.random(len(who)) < np.where(region[who] == "coast", 0.25, 0.1)
    leaves = pd.Series(rng.random(len(who)) < 0.01 + 0.25 * is_late + 0.04 * (kind == 1))
    product = 10 * kind + rng.integers(10, size=len(who))
    orders = pd.DataFrame(
        {
            "customer": who + 1,
            "ordered": (_START + pd.to_timedelta(days, "D")).floor("s"),
            "product": product + 1,
            "amount": (products["price"].to_numpy()[product] * rng.integers(1, 4, len(who))).round(
                2
            ),
            "delivery": np.where(is_late, "late", "on time"),
        }
    )[leaves.groupby(who).cumsum() - leaves == 0].reset_index(drop=True)
    customers = pd.DataFrame(
        {"customer": ids, "region": region, "joined": _START + pd.to_timedelta(joined, "D")}
    )
    months = customers.merge(pd.DataFrame({"month": starts[_FIRST_MONTH:]}), how="cross")
    months = months.query("joined < month")[["customer", "month"]].sort_values(
        ["month", "customer"]
    )
    active = pd.MultiIndex.from_arrays([orders["customer"], orders["ordered"].dt.to_period("M")])
    again = pd.MultiIndex.from_arrays([months["customer"], months["month"].dt.to_period("M")]).isin(
        active
    )
    is_next = months["month"] == starts[-1]
    tables = {"customers": customers, "products": products, "orders": orders}
    tables["months"] = months.assign(orders_again=np.where(again, "yes", "no"))[
        ~is_next
    ].reset_index(drop=True)
    tables["next"] = months[is_next].reset_index(drop=True)
    if database is not None:
        open(database, "x").close()  # so that no file is ever replaced
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript(_TABLES)
            for name, table in tables.items():
                dates = table.select_dtypes("datetime").astype(str)
                table.assign(**dates).to_sql(name, connection, if_exists="append", index=False)
    return tables
