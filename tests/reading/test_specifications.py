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
from tabgrove.reading.files import read_with
from tabgrove.reading.options import ReadOptions
from tabgrove.reading.writing import write_table
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema

TABLE = pd.DataFrame({"n": [3, 1, 7], "word": ["a", "b", "c"]})
CSV = TABLE.to_csv(index=False).encode()


def write_part(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"n": values}).to_parquet(path)


def test_a_delta_table_has_its_current_rows_and_columns(tmp_path):
    from deltalake import write_deltalake

    def write(rows, **options):
        write_deltalake(tmp_path, pa.table(rows), partition_by=["shop"], **options)

    write({"n": [1], "shop": ["007"]})
    write({"n": [2], "shop": ["007"]}, mode="overwrite")
    write({"n": [3], "shop": ["a b"], "new": [0.5]}, mode="append", schema_mode="merge")
    wanted = pd.DataFrame({"n": [2, 3], "shop": ["007", "a b"], "new": [np.nan, 0.5]})
    assert_frame_equal(read_table(tmp_path), wanted)

    features = {"readerFeatures": ["unheardOf"], "writerFeatures": ["unheardOf"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    (tmp_path / "_delta_log" / f"{3:020}.json").write_text(json.dumps(protocol))
    with pytest.raises(InputError, match="no readable Delta table"):
        read_table(tmp_path)


def test_a_folder_may_have_links_and_a_column_that_came_later(tmp_path):
    write_part((table := tmp_path / "table") / "k=1" / "a.parquet", 1)
    (tmp_path / "other").mkdir()
    pd.DataFrame({"n": [2.5], "new": ["x"]}).to_parquet(tmp_path / "other" / "a.parquet")
    (table / "k=2").symlink_to(tmp_path / "other")
    frame = read_table(table)
    assert frame[["n", "k"]].to_numpy().tolist() == [[1, 1], [2.5, 2]]
    assert frame["new"].isna().tolist() == [True, False]


SURVEY = pd.DataFrame(
    {"sex": [1.0, 2, 1], "age": [31, 99, np.nan], "town": ["Köln", "Oslo", "Oslo"]}
)


@pytest.mark.parametrize("writer", ["write_dta", "write_sav"])
def test_stata_and_spss_files_keep_their_labels_also_for_one_row(tmp_path, writer):
    import pyreadstat

    def written(frame):
        labels = {"sex": {1: "female", 2: "male"}, "age": {99: "99 or more"}}
        getattr(pyreadstat, writer)(frame, tmp_path / "t", variable_value_labels=labels)
        return str(tmp_path / "t")

    frame = read_table(written(SURVEY.assign(seen=pd.Timestamp("2024-03-01 10:30").as_unit("ns"))))
    assert frame["sex"].tolist() == ["female", "male", "female"]
    assert_frame_equal(frame[["age", "town"]], SURVEY[["age", "town"]], check_dtype=False)
    assert frame["seen"][0] == pd.Timestamp("2024-03-01 10:30")
    options = ReadOptions().by(Schema.learn(as_frame(frame)))
    assert read_with(written(SURVEY[1:2]), options).frame.iloc[0].tolist() == ["male", 99, "Oslo"]


def test_files_of_sas_and_r(tmp_path):
    import pyreadstat
    import rdata

    pyreadstat.write_xport(SURVEY[["sex", "age"]], tmp_path / "sas")
    assert_frame_equal(read_table(tmp_path / "sas"), SURVEY[["sex", "age"]])
    factors = SURVEY.astype({"town": object}).astype({"town": "category"})
    rdata.write_rds(tmp_path / "rds", factors)
    rdata.write_rda(tmp_path / "rda", {"survey": factors})
    for name in ("rds", "rda"):
        frame = read_table(tmp_path / name)
        assert frame["town"].tolist() == SURVEY["town"].tolist()
        np.testing.assert_array_equal(frame["age"], SURVEY["age"])
    rdata.write_rda(tmp_path / "two", {"a": factors, "b": factors})
    with pytest.raises(InputError, match="holds 2 data frames"):
        read_table(tmp_path / "two")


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


def test_an_opendocument_sheet_is_read(tmp_path):
    number = '<table:table-cell office:value-type="float" office:value="{}"/>'
    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = [text.format("size") + text.format("town"), number.format(1.5) + text.format("Bodø")]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "sheet.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{table}</table:table>')
    assert read_table(tmp_path / "sheet.ods").to_dict("list") == {"size": [1.5], "town": ["Bodø"]}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_delta_log_cannot_name_a_file_outside_its_folder(tmp_path, is_absolute):
    from deltalake import write_deltalake

    write_deltalake(folder := tmp_path / "table", pd.DataFrame({"a": [1, 2]}))
    pd.DataFrame({"a": [9]}).to_parquet(other := tmp_path / "other.parquet")
    (log,), (own,) = folder.glob("_delta_log/*.json"), folder.glob("*.parquet")
    name = other.as_posix() if is_absolute else "../other.parquet"
    log.write_text(log.read_text().replace(own.name, name))
    with pytest.raises(InputError, match="outside that folder"):
        read_table(folder)
