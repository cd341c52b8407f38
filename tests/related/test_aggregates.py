"""Every kind of aggregate against a plain loop over the rows, and what must never change one."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tabgrove.model.relations import Aggregate, Clock, Key, Link, Relations
from tabgrove.related.joining import joined
from tabgrove.related.sql import Joins, query
from tabgrove.table.columns import NumberColumn

OF_ROWS = [("count", None, 0), ("count", 3, 0), ("count", 5, 2), ("trend", 5, 2)]
OF_ROWS += [(kind, None, 0) for kind in ("since last", "since first", "gap")]
OF_NUMBERS = [(kind, far, 0) for kind in ("sum", "mean", "min", "max") for far in (None, 1, 4)]
OF_NUMBERS += [("mean", 4, 3), ("latest", None, 0), ("trend", None, 3)]
OF_LEVELS = [
    ("latest level", None, 0),
    *((k, far, 0) for k in ("share", "new") for far in (None, 4)),
]
AGGREGATES = [
    Aggregate(f"{kind} {column} {far} {near}", kind, column, "it's", far, near, 100.0)
    for column, kinds in {None: OF_ROWS, "x": OF_NUMBERS, 'le"vel': OF_LEVELS}.items()
    for kind, far, near in kinds
]
RECIPE = Relations(
    [Link("events", "events", [Key("who", "id")], "at", aggregates=AGGREGATES)],
    Clock(NumberColumn("when"), "numbers", 1.0),
)
KEYS, TIMES = st.sampled_from([1, 2, 3, None]), st.none() | st.integers(0, 9)
NUMBERS = st.none() | st.sampled_from([0.1, 0.2, -0.3, 7.25, 1e6, np.inf])
EVENTS = st.lists(
    st.tuples(KEYS, TIMES, NUMBERS, st.sampled_from(["a", "it's", None])), max_size=40
)
ROWS = st.lists(st.tuples(KEYS, TIMES), min_size=1, max_size=8)


def events_of(lines):
    frame = pd.DataFrame(lines, columns=["id", "at", "x", 'le"vel'])
    return frame.astype({"id": "Int64", "at": float, "x": float})


def computed(rows, events):
    X = pd.DataFrame(rows, columns=["who", "when"]).astype(float)
    return joined(RECIPE, X, {"events": events_of(events)}, 1).iloc[:, 2:]


def by_hand(wanted, who, when, events):
    if who is None or when is None:
        return None
    own = events[(events["id"] == who).fillna(False) & (events["at"] < when)]
    own = own.assign(x=own["x"].replace(np.inf, np.nan))

    def within(far, near=0):
        return own[own["at"].between(when - (far or 99), when - near, "left")]

    some, last = within(wanted.far, wanted.near), own[own["at"] == own["at"].max()]
    recent, longer, levels = within(wanted.near), within(wanted.far), some['le"vel']
    return {
        "count": lambda: len(some),
        "since last": lambda: when - own["at"].max(),
        "since first": lambda: when - own["at"].min(),
        "gap": lambda: own["at"].sort_values().diff().mean(),
        "latest": lambda: last["x"].mean(),
        "latest level": lambda: max(last['le"vel'].dropna(), default=None),
        "share": lambda: (levels == "it's").mean(),
        "new": lambda: (own.groupby('le"vel')["at"].min() >= when - (wanted.far or 99)).sum(),
        "trend": lambda: (
            recent["x"].mean() - longer["x"].mean()
            if wanted.column
            else len(recent) / (len(longer) or np.nan)
        ),
    }.get(wanted.kind, lambda: some["x"].agg(wanted.kind))()


@settings(max_examples=15)
@given(ROWS, EVENTS)
def test_each_aggregate_equals_a_loop_over_the_earlier_rows(rows, events):
    found, frame = computed(rows, events), events_of(events)
    for wanted in AGGREGATES:
        expected = pd.Series([by_hand(wanted, *row, frame) for row in rows])
        if wanted.is_number:
            own = found[wanted.name].astype(float)
            assert_allclose(own, expected.astype(float), atol=1e-9, err_msg=wanted.name)
        else:
            assert found[wanted.name].fillna("").tolist() == expected.fillna("").tolist()


@settings(max_examples=15)
@given(ROWS, EVENTS, st.randoms())
def test_later_rows_other_rows_and_their_order_change_not_a_bit(rows, events, random):
    (_, when), together = rows[0], computed(rows, events)
    earlier = [each for each in events if each[1] is not None and each[1] < (when or 0)]
    random.shuffle(earlier)
    alone = computed(rows[:1], earlier)
    assert_frame_equal(
        alone.astype(object).fillna(-1), together[:1].astype(object).fillna(-1), check_exact=True
    )


def test_the_written_query_gives_the_same_columns_in_a_duckdb_of_ones_own():
    rng = np.random.default_rng(0)
    events = [(int(i), t, x, "it's") for i, t, x in rng.integers(1, 9, (200, 3))]
    rows = [(1, 5), (2, 9), (9, 9)]
    with duckdb.connect() as connection:
        connection.register("new rows", pd.DataFrame(rows, columns=["who", "when"]))
        connection.register("a; b", events_of(events))
        text = query(Joins(RECIPE, "new rows", {"events": "a; b"}))
        found = connection.sql(f"{text} ORDER BY who").df().iloc[:, 2:]
    assert_frame_equal(found, computed(rows, events), check_dtype=False)


@pytest.mark.parametrize(
    "forged", [{"kind": "1); DROP TABLE x; --"}, {"far": "0 OR 1"}, {"scale": "1"}, {"level": 3}]
)
def test_a_model_file_cannot_put_code_into_the_query(forged):
    state = RECIPE.to_state()
    assert Relations.from_state(state) == RECIPE
    state["links"][0]["aggregates"][0] |= forged
    with pytest.raises(ValueError, match=r"is (wrong|unknown|no text)"):
        Relations.from_state(state)
