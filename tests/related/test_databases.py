"""SQLite, DuckDB and a real PostgreSQL, in Python and on the command line."""

import json
import sqlite3
import traceback
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from adbc_driver_postgresql import dbapi
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tabgrove import InputError, Related, load, read_table
from tabgrove.commands.related import parse_related
from tabgrove.databases.addresses import escaped
from tabgrove.datasets import make_sales

TABLES = """
CREATE TABLE customers (customer INTEGER PRIMARY KEY, region TEXT, joined DATE);
CREATE TABLE products (product INTEGER PRIMARY KEY, kind TEXT, price NUMERIC(8, 2));
CREATE TABLE orders (customer INTEGER REFERENCES customers (customer), ordered TIMESTAMP,
    product INTEGER REFERENCES products (product), amount NUMERIC(8, 2), delivery TEXT);
CREATE TABLE months (customer INTEGER REFERENCES customers (customer), month DATE,
    orders_again TEXT);
CREATE TABLE next (customer INTEGER, month DATE)"""
RELATED = "--related customers:customer --related orders:customer:ordered"
RELATED += " --related products:orders.product"
QUESTION = "--target orders_again --time month --drop customer --model trees --set n_trees=30"
OUTPUT = ["customer", "prediction", "probability_no", "probability_yes"]


@contextmanager
def connected(source):
    if "://" in source:
        connection = dbapi.connect(escaped(source))
    else:
        connection = (sqlite3 if source.endswith("sqlite") else duckdb).connect(source)
    with closing(connection):
        yield connection
        connection.commit()


def execute(source, script):
    with connected(source) as connection, closing(connection.cursor()) as cursor:
        for statement in script.split(";\n"):
            cursor.execute(statement)


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def empty(request, tmp_path):
    is_server = request.param == "postgres"
    return (
        request.getfixturevalue("postgres") if is_server else str(tmp_path / f"a#b.{request.param}")
    )


@pytest.fixture
def database(empty, shop):
    values = {
        name: table.astype(str).itertuples(index=False, name=None) for name, table in shop.items()
    }
    inserts = [
        f"INSERT INTO {name} VALUES {', '.join(map(str, rows))}" for name, rows in values.items()
    ]
    execute(empty, ";\n".join([TABLES, *inserts]))
    return empty


def test_tables_and_queries_are_read_and_nothing_can_be_written(database, shop):
    orders = read_table(database, table="ORDERS")
    assert_allclose(orders["amount"], shop["orders"]["amount"])
    assert (pd.to_datetime(orders["ordered"]) == shop["orders"]["ordered"]).all()
    assert read_table(database, query="SELECT count(*) AS n FROM next;")["n"][0] == len(
        shop["next"]
    )
    assert list(read_table(database, query="SELECT * FROM next WHERE 1 = 0")) == [
        "customer",
        "month",
    ]
    with connected(database) as connection:
        assert_frame_equal(read_table(connection, table="orders"), orders)
    for options, message in (
        ({}, "has the tables 'customers', 'months'.*--table"),
        ({"table": 'next"; DROP TABLE next; --'}, "has no table"),
        ({"query": "SELECT nothing_here FROM next"}, "nothing_here"),
        ({"query": "SELECT customer, customer FROM next"}, "several columns 'customer'"),
        ({"query": "DELETE FROM next"}, "."),
        ({"query": "WITH gone AS (DELETE FROM next RETURNING *) SELECT * FROM gone"}, "."),
    ):
        with pytest.raises(InputError, match=message):
            read_table(database, **options)
    assert len(read_table(database, table="next")) == len(shop["next"])


def test_from_a_database_to_predictions_in_it(database, shop, run):
    proposed = json.loads(run(["inspect", database, "--json"]).out)["about"]["for --table months"]
    assert proposed == RELATED
    run(["fit", database, *f"--table months {QUESTION} {proposed} --out m".split()])
    expected = load("m").predict_proba(shop["next"], related=shop)
    predict = ["predict", "m", database, "--table", "next", "--keep", "customer", "--out", database]
    for _ in range(2):  # the second replaces the first
        run([*predict, "--out-table", 'my "scores"'])
        found = read_table(database, table='my "scores"')
        assert list(found) == OUTPUT
        assert_allclose(found.iloc[:, 2:], expected, atol=1e-6)
    assert "--out-table" in run([*predict, "--overwrite"], 2).err
    assert "left alone" in run([*predict, "--out-table", "months"], 2).err
    for name in ("NEXT", "orders"):
        assert "an input" in run([*predict, "--out-table", name, "--overwrite"], 2).err
    assert len(read_table(database, table="months")) == len(shop["months"])
    run([*predict, "--out-table", "months", "--overwrite"])
    assert list(read_table(database, table="months")) == OUTPUT


def test_a_write_that_fails_leaves_the_earlier_rows(empty, run):
    run("fit train.csv --target size --model linear --out m")
    execute(
        empty,
        "CREATE TABLE scores (prediction REAL CHECK (prediction > 0));\nINSERT INTO scores "
        "VALUES (7)",
    )
    line = ["predict", "m", "new.parquet", "--out", empty, "--out-table", "scores"]
    assert "Nothing was written" in run(line, 2).err
    assert read_table(empty)["prediction"].tolist() == [7]


def test_every_command_takes_related_files_and_a_query_stands_for_the_model(shop, run):
    for name, table in shop.items():
        table.to_parquet(f"{name}.parquet") if name == "orders" else table.to_csv(
            f"{name}.csv", index=False
        )
    keys = "--related customers.csv:customer --related orders.parquet:customer:ordered"
    files = "--related customers.csv --related orders.parquet"
    run(f"fit months.csv {QUESTION} {keys} --out m --test months.csv --report m.html")
    assert "days since the last of orders" in Path("m.html").read_text("utf-8")
    assert "related tables: customers, orders" in run("inspect m").out
    assert " of orders" in run(f"explain m next.csv {files}").out
    assert (
        json.loads(run(f"evaluate m months.csv {files} --json").out)["scores"]["roc_auc"]["value"]
        > 0.85
    )
    run(f"backtest months.csv {QUESTION} {keys} --origins 2")
    run(f"tune months.csv {QUESTION} {keys} --trials 1 --folds 2 --out tuned")
    run(f"compare months.csv {QUESTION} {keys} --folds 2 --report c.html")
    assert "'customers', 'orders'" in run("predict m next.csv", 2).err
    assert "an input" in run(f"predict m next.csv {files} --out customers.csv --overwrite", 2).err
    run("export m --sql --table next")
    with duckdb.connect() as connection:
        for name, table in shop.items():
            connection.register(name, table)
        connection.sql(Path("m.sql").read_text("utf-8")).order("customer").write_parquet(
            "joined.parquet"
        )
    assert run("predict m joined.parquet").out == run(f"predict m next.csv {files}").out


def test_a_forecast_finds_its_history_in_the_database_in_a_file_or_among_the_rows(run):
    sales = make_sales(random_state=0).astype({"month": str})
    is_new = sales["month"] == sales["month"].max()
    past, new = sales[~is_new], sales[is_new].drop(columns="sales")
    with connected("sales.sqlite") as connection:
        for name, table in {
            "past": past,
            "new": new,
            "actual": sales[is_new],
            "both": pd.concat([past, new]),
        }.items():
            table.to_csv(f"{name}.csv", index=False)
            table.to_sql(name, connection, index=False)
    question = (
        "--target sales --time month --series shop --horizon 1 --model trees --set nested=false"
    )
    assert "n = 20" in run(f"fit sales.sqlite --table past {question} --out m --test actual").out
    expected = run("predict m sales.sqlite --table new").out.split()[1:]
    assert run("predict m new.csv --history past.csv").out.split()[1:] == expected
    assert run("predict m both.csv").out.split()[-20:] == expected
    assert "--history" in run("predict m new.csv", 2).err


def test_sqlite_cells_that_contradict_their_type_are_read_as_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tabgrove.databases.sqlite.BATCH_ROWS", 2)
    rows = "(NULL, 1, x'ff'), (NULL, 2, 'a'), (3, 2.5, 1), ('n/a', 4, 2), (9007199254740993, 5, 3)"
    execute(
        path := str(tmp_path / "t.sqlite"),
        f"CREATE TABLE t (a INTEGER, b INTEGER, c);\nINSERT INTO t VALUES {rows}",
    )
    found = read_table(path)
    assert found["a"][2:].tolist() == ["3", "n/a", "9007199254740993"]
    assert found["b"].tolist() == [1, 2, 2.5, 4, 5]
    assert found["c"].tolist() == ["ff", "a", "1", "2", "3"]


def test_postgres_types_that_arrow_lacks_and_other_schemas(postgres):
    key = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    execute(
        postgres,
        f"""CREATE SCHEMA other;\nCREATE TYPE mood AS ENUM ('good');
        CREATE TABLE other.t AS SELECT 1.25::numeric AS part, 9007199254740993::numeric AS whole,
        'NaN'::numeric AS none, '{key}'::uuid AS key, 'good'::mood AS mood,
        '2024-01-01 09:00+09'::timestamptz AS at""",
    )
    row = read_table(postgres, table="other.t").iloc[0]
    assert row.drop("none").tolist() == [
        1.25,
        2**53 + 1,
        key,
        "good",
        pd.Timestamp("2024-01-01", tz="UTC"),
    ]
    assert pd.isna(row["none"])


def test_no_password_is_shown_or_stored(postgres, shop, run, monkeypatch):
    folder, wrong = postgres.partition("?")[2], "hu%zz@nt/er2"
    monkeypatch.setenv("PGPASSWORD", wrong)
    for url in (
        f"postgresql://ann:{wrong}@/postgres?{folder}",
        f"postgresql+psycopg2://ann@/postgres?{folder}&password={wrong}",
        f"postgresql://ann@/postgres?{folder}",
        f"postgresql://ann:{wrong}@/postgres?{folder}&sslmode={wrong[:2]}",
        f"mysql://ann:{wrong}@/postgres",
    ):
        with pytest.raises(InputError) as caught:
            read_table(url, table="t")
        assert caught.value.__context__ is None
        shown = "".join(traceback.format_exception(caught.value)) + repr(Related(url, "a"))
        shown += run(["inspect", url], 2).err + run(["predict", url, "train.csv"], 2).err
        shown += run(["fit", "train.csv", "--target", "size", "--related", f"{url}:a"], 2).err
        assert not any(part in shown for part in ("zz", "er2"))
    execute(
        postgres,
        "CREATE TABLE t AS SELECT i % 7 AS x, i % 7 + i % 3 * 0.1 AS y FROM generate_series(1, "
        "99) i",
    )
    done = run(
        ["fit", postgres, "--target", "y", "--model", "linear", "--report", "r.html", "--json"]
    )
    (model,) = Path().glob("shop*.tabgrove")
    assert "w0rd" not in done.out + done.err + Path("r.html").read_text("utf-8") + repr(
        vars(load(model))
    )


@pytest.mark.parametrize(
    ("flag", "name", "expected"),
    [
        (
            r"C:\data\sold.csv.gz:who:at",
            "sold",
            Related(r"C:\data\sold.csv.gz", {"who": "who"}, "at"),
        ),
        ("old=D:/a=b/x.csv:a=b+c", "old", Related("D:/a=b/x.csv", {"a": "b", "c": "c"})),
        ("Items:k:timeless", "Items", Related(None, {"k": "k"}, timeless=True, table="Items")),
        ("items:orders.no=id", "items", Related(None, {"no": "id"}, via="orders", table="items")),
    ],
)
def test_the_spelling_of_related(flag, name, expected):
    assert parse_related(["orders:k:t", flag], ["orders", "items"])[name] == expected
