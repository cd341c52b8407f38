import codecs
import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from tabgrove.table.files import write_table

from tabgrove import InputError, InputWarning, read_table

CLEAN = "name,price,sold,code\nCafé,1.5,true,007\nNA,,false,012\nb c,1234.25,true,100\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def test_a_clean_file_gets_its_types(read):
    frame = read(CLEAN)
    assert frame["name"].tolist() == ["Café", "NA", "b c"]
    np.testing.assert_array_equal(frame["price"], [1.5, np.nan, 1234.25])
    assert frame["sold"].tolist() == [True, False, True]
    assert frame["code"].tolist() == ["007", "012", "100"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("1234.25", '"1,234.25"'),
        CLEAN.replace(",,", ",?,"),
        CLEAN.replace(",,", ", ,"),
        CLEAN.replace("price", " price "),
        CLEAN.replace("true", "TRUE"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n") + ",,,\n  \n",
        "Sales in May\n\n" + CLEAN,
        "Sales in May,,,\n,,,\n" + CLEAN,
        "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, content):
    assert_frame_equal(read(content), read(CLEAN))


def test_long_identifiers_and_requested_columns_stay_text(read):
    frame = read("id,size\n12345678901234567891,1.50\n12345678901234567892,2\n", as_text=["size"])
    assert frame["id"].nunique() == 2
    assert frame["size"].tolist() == ["1.50", "2"]


def test_an_ambiguous_comma_is_never_silent(read):
    with pytest.warns(InputWarning, match="'a'.*decimal mark"):
        assert read("a;b\n1,234;x\n")["a"].item() == 1.234
    with pytest.warns(InputWarning, match="'a'.*thousands"):
        assert read('a,b\n"1,234",x\n')["a"].item() == 1234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "row 2 below the header has 3 cell"),
        ("a,b\n1,2\n3\n4,5\n", "row 2 below the header has 1 cell"),
        ("a,b,a\n1,2,3\n", "two columns are named 'a'"),
        ('a,b\n1,"x\n2,y\n3,z\n', "quote that never closes"),
        ("1,1,2\n3,4,5\n", "Add a header"),
        ("地区,值\n北京市,1\n".encode("gbk"), "UTF-8"),
        (b"PK\x03\x04...", "Excel"),
        (b"\x89PNG\x00\x00", "neither text nor Parquet"),
        (b"PAR1\x00\x00cut short", "not a whole Parquet"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(read, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(content)


def test_parquet_is_told_by_content_and_keeps_a_named_index(read):
    frame = pd.DataFrame({"id": ["a", "b"], "x": [1.5, 2]})
    assert_frame_equal(read(frame.set_index("id").to_parquet(), "table.bin"), frame)
    assert_frame_equal(read(frame.set_axis([5, 3]).to_parquet(), "table.bin"), frame)


@given(st.lists(st.text(' ,;"\n\t|aé北', min_size=1).map("x{}x".format), min_size=1, max_size=6))
def test_quoted_text_survives(tmp_path_factory, cells):
    buffer = io.StringIO()
    csv.writer(buffer).writerows([("n", "text"), *enumerate(cells)])
    path = tmp_path_factory.mktemp("text") / "table.csv"
    path.write_bytes(buffer.getvalue().encode())
    assert read_table(path)["text"].tolist() == cells


def test_written_text_never_runs_as_a_formula(tmp_path):
    cells = ["=1+1", "@cmd", "-5", "+", "plain"]
    write_table(pd.DataFrame({"=name": cells, "n": -1.5}), tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'@cmd", "-5", "+", "plain"]
    assert rows[1][1] == "-1.5"
