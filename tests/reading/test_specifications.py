"""Formats as the programs that define them write them."""

import io
import json
import struct
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from tabgrove import InputError, InputWarning, read_table
from tabgrove.reading.writing import write_table

TABLE = pd.DataFrame({"n": [3, 1, 7], "word": ["a", "b", "c"]})
CSV = TABLE.to_csv(index=False).encode()


def write_part(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"n": values}).to_parquet(path)


def commit(folder, version, *actions):
    (log := folder / "_delta_log").mkdir(exist_ok=True)
    (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_a_delta_table_has_only_its_current_rows(tmp_path):
    for name, value in (("old", 1), ("new one", 2), ("later", 3), ("uncommitted", 4)):
        write_part(tmp_path / f"{name}.parquet", value)
    commit(tmp_path, 0, {"metaData": {"configuration": {}}}, {"add": {"path": "old.parquet"}})
    added = {"add": {"path": "new%20one.parquet"}}
    commit(tmp_path, 1, {"remove": {"path": "old.parquet"}}, added)
    assert read_table(tmp_path)["n"].tolist() == [2]

    commit(tmp_path, 2, {"add": {"path": "later.parquet"}})
    (tmp_path / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(InputError, match="version 0 is absent"):
        read_table(tmp_path)
    checkpoint = tmp_path / "_delta_log" / f"{1:020}.checkpoint.parquet"
    pq.write_table(pa.Table.from_pylist([added]), checkpoint)
    assert sorted(read_table(tmp_path)["n"]) == [2, 3]

    commit(tmp_path, 3, {"add": {"path": "later.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(InputError, match="deletion vectors"):
        read_table(tmp_path)


def test_a_folder_keeps_dasks_order_and_its_keys_as_written(tmp_path):
    for i in range(12):
        write_part(tmp_path / "store=007" / "year=2024" / f"part.{i}.parquet", i)
    write_part(tmp_path / "store=__HIVE_DEFAULT_PARTITION__" / "year=2025" / "000000_0", 12)
    for name in ("README.md", "_SUCCESS", ".part.0.parquet.crc"):
        (tmp_path / name).write_text("x")
    frame = read_table(tmp_path)
    assert frame["n"].tolist() == list(range(13))
    assert frame["store"].dropna().tolist() == ["007"] * 12
    assert frame["year"].tolist() == [2024] * 12 + [2025]
    assert read_table(tmp_path, as_text=["year"])["year"][0] == "2024"
    (tmp_path / "more.csv").write_bytes(CSV)
    with pytest.warns(InputWarning, match="more.csv"):
        read_table(tmp_path)


def test_sparks_far_dates_stay_what_they_are(tmp_path):
    moments = np.array(["9999-12-31", "0001-01-01"], "datetime64[us]")
    pq.write_table(pa.table({"at": moments}), tmp_path / "t", use_deprecated_int96_timestamps=True)
    for path in (tmp_path / "t", tmp_path):
        np.testing.assert_array_equal(read_table(path)["at"], moments)


def test_a_nameless_index_is_a_column_unless_it_numbers_the_rows(read):
    days = pd.to_datetime(["2024-01-01", "2024-01-05", "2024-01-06"])
    assert read(TABLE.set_axis(days).to_parquet())["index"].tolist() == days.tolist()
    assert list(read(TABLE.set_axis([7, 2, 4]).set_index("word", append=True).to_parquet())) == [
        "word",
        "n",
    ]


def test_later_parts_may_need_wider_types_than_the_first(tmp_path):
    from decimal import Decimal

    first = pd.DataFrame({"price": [Decimal("9.50")], "n": [None]})
    write_table([first, pd.DataFrame({"price": [Decimal("1234.50")], "n": [7]})], tmp_path / "o.pq")
    assert pq.read_table(tmp_path / "o.pq").to_pydict() == {
        "price": [Decimal("9.50"), Decimal("1234.50")],
        "n": [None, 7],
    }


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records", "lists"])
def test_json_in_every_shape_of_pandas(read, orient):
    text = json.dumps(TABLE.to_dict("list")) if orient == "lists" else TABLE.to_json(orient=orient)
    assert_frame_equal(read(text), TABLE)


def test_other_shapes_of_json(read):
    assert read(TABLE.to_json(orient="values")).to_numpy().tolist() == TABLE.to_numpy().tolist()
    assert read('{"a": 1, "b": {"c": 2}}').to_dict("list") == {"a": [1], "b.c": [2]}
    with pytest.warns(InputWarning, match="'page' is left out"):
        assert_frame_equal(read(json.dumps({"page": 1, "rows": TABLE.to_dict("records")})), TABLE)
    with pytest.warns(InputWarning, match="outer keys"):
        assert read(TABLE.set_index("word").to_json())["index"].tolist() == ["a", "b", "c"]


def test_arff_is_read_as_weka_reads_it(read):
    content = (
        "@relation r % made by hand\n"
        '@attribute first date "dd/MM/yyyy"\n'
        "@attribute second date MM/dd/yyyy\n"
        "@attribute third DATE yyyyMMdd\n"
        "@attribute level {x,y} % two of them\n"
        "@attribute 'a text' string\n"
        "@data\n"
        "01/02/2020,01/02/2020,20200102,x,'good\\nmovie' % first\n"
        "?\t? ?\ty\t'a\x85b, 5%',{5}\n"
    )
    with pytest.warns(InputWarning, match="--weight row_weight"):
        frame = read(content)
    assert (
        frame.iloc[0, :3].tolist() == pd.to_datetime(["2020-02-01", *["2020-01-02"] * 2]).tolist()
    )
    assert frame.iloc[:, 3:].to_dict("list") == {
        "level": ["x", "y"],
        "a text": ["good\nmovie", "a\x85b, 5%"],
        "row_weight": [1, 5],
    }
    loose = "@relation r\n@attribute n real\n@attribute c {New York,Rome}\n@data\n1, New York\n"
    assert read(loose)["c"].item() == "New York"


def test_libsvm_with_bare_labels_gaps_and_several_labels(read):
    frame = read("1\n0 1:nan 2:3\n")
    np.testing.assert_array_equal(frame, [[1, 0, 0], [0, np.nan, 3]])
    assert read("1,2 1:0.5\n2 1:1\n").to_dict("list") == {
        "label_1": [1, 0],
        "label_2": [1, 1],
        "feature_1": [0.5, 1],
    }


def test_archives(read):
    def zipped(*names):
        with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
            for name in names:
                archive.writestr(name, CSV)
        return out.getvalue()

    assert_frame_equal(read(zipped("licenses_2024.csv", "LICENSE", "README.md")), TABLE)
    with pytest.raises(InputError, match="holds 2 files"):
        read(zipped("licenses_2024.csv", "codebook.csv"))
    skippable = struct.pack("<III", 0x184D2A50, 4, 0)
    assert_frame_equal(read(skippable + pa.compress(CSV, "zstd", asbytes=True)), TABLE)
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as tar:
        (entry := tarfile.TarInfo("t.csv")).size = len(CSV)
        tar.addfile(entry, io.BytesIO(CSV))
    for content in (out.getvalue(), pa.compress(out.getvalue(), "zstd", asbytes=True)):
        assert_frame_equal(read(content), TABLE)
