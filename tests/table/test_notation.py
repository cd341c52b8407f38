from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabgrove.table.notation import DECIMAL_MARKS, readings, written_date, written_number


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1 234", 1234),
        ("12,34,567.5", 1234567.5),
        ("($1,200.50)", -1200.5),
        ("$(3)", -3),
        ("-€3", -3),
        ("3,5-", -3.5),
        ("USD 4", 4),
        ("\N{MINUS SIGN}2", -2),
        ("7.1%", 0.071),
        ("0,125", 0.125),
        ("1,5E-3", 0.0015),
        ("3504.", 3504),
        ("<5", 4.5),
        ("> -2", -1.5),
        ("≤0.05", 0.05),
        ("90+", 90),
    ],
)
def test_numbers_with_one_reading(text, value):
    assert list(readings([text], written_number, DECIMAL_MARKS).values()) == [[value]]


@pytest.mark.parametrize("text", ["1,2,3", "1.2.3", "12 34", "(5", "5 kg", "1-2", "", "e5"])
def test_what_is_no_number(text):
    assert not readings([text], written_number, DECIMAL_MARKS)


@given(
    moment=st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)),
    day=st.sampled_from(
        [
            "%Y/%m/%d",
            "%d/%m/%Y",
            "%d.%m.%y",
            "%d-%b-%y",
            "%d %B %Y",
            "%b %d, %Y",
            "%A, %B %d, %Y",
            "%Y年%m月%d日",
        ]
    ),
    time=st.sampled_from(["", " %H:%M", " %H:%M:%S", " %I:%M:%S %p", " %H.%M.%S"]),
)
def test_dates_read_as_strptime_reads_them(moment, day, time):
    text = moment.strftime(day + time)
    assert written_date(text, "dmy") == datetime.strptime(text, day + time)


def test_zones_and_other_languages():
    assert written_date("1 März 2024 01:30 -0230", "dmy") == datetime(2024, 3, 1, 4, tzinfo=UTC)
    with pytest.raises(ValueError, match=r"1\.2\.10"):
        written_date("1.2.10", "dmy")
