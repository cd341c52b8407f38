"""The short cut for large files against the careful reader."""

import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from tabgrove import InputError, read_table
from tabgrove.reading import clean, delimited

ROWS = [
    [str(i), f"{i / 8}", ["red", "dark blue"][i % 2], f"2024-03-{10 + i % 9}", "true", "DE"]
    for i in range(60)
]
ODD = [
    "",
    "007",
    "0x1F",
    "1.5",
    "NA",
    "?",
    "-",
    " x",
    "y ",
    "é\u00a0",
    "Total",
    '"a,\nb"',
    '"open',
    "9" * 18,
    "1,2",
    "inf",
    "$5",
]


def outcome(path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return read_table(path), [str(each.message) for each in caught]
        except InputError as error:
            return None, str(error)


def both_ways(path, rows):
    path.write_text("".join(",".join(row) + "\n" for row in [list("nxcdbk"), *rows]))
    careful = outcome(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clean, "FEWEST_BYTES", 0)
        patch.setattr(clean, "_JUDGED_BYTES", 600)
        return careful, outcome(path)


@pytest.mark.parametrize(("way", "block"), [(0, 2**19), (1, 2**19), (1, 500)])
def test_the_frame_can_be_changed(tmp_path, monkeypatch, way, block):
    monkeypatch.setattr(clean, "_BLOCK_BYTES", block)
    frame = both_ways(tmp_path / "t.csv", ROWS)[way][0]
    frame.iloc[0, :2] = 5
    assert frame.iloc[0, :2].tolist() == [5, 5]


def test_a_clean_file_takes_it(tmp_path, monkeypatch):
    taken = []
    monkeypatch.setattr(
        delimited, "read_if_clean", lambda *x: taken.append(clean.read_if_clean(*x))
    )
    (careful, _), _ = both_ways(tmp_path / "t.csv", ROWS)
    assert taken[0] is None
    assert_frame_equal(taken[1], careful)


@settings(max_examples=250)
@given(
    st.lists(
        st.tuples(st.sampled_from([3, 40, 59]), st.integers(-1, 5), st.sampled_from(ODD)),
        max_size=2,
    )
)
def test_odd_cells_anywhere_give_the_same_outcome(tmp_path_factory, changes):
    rows = [list(row) for row in ROWS]
    for row, column, cell in changes:
        rows[row] = [cell if column in (i, -1) else old for i, old in enumerate(rows[row])]
    (careful, said), (quick, said_too) = both_ways(tmp_path_factory.getbasetemp() / "t.csv", rows)
    assert said == said_too
    if careful is not None:
        assert_frame_equal(quick, careful)
