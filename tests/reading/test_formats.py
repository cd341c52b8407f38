import bz2
import gzip
import io
import lzma
import os
import sys
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from tabgrove import InputError, InputWarning, read_table

CSV = b"name,price,sold,day,code\nAnn,1.5,true,2024-03-01,007\nBo,,false,2024-03-15,012\n"


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def zipped(**files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:gz") as archive:
        entry = tarfile.TarInfo("t.csv")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        tarred,
        lambda content: pa.compress(content, "zstd", asbytes=True),
        lambda content: zipped(table=content, README=b"hello"),
    ],
)
def test_a_compressed_file_reads_like_the_plain_one_unless_it_is_cut(read, pack):
    assert_frame_equal(read(pack(CSV)), read(CSV))
    with pytest.raises(InputError, match=r"table\.csv is damaged"):
        read(pack(CSV * 50)[:-30])


def test_every_format_gives_the_same_frame(read, tmp_path):
    frame = read(CSV)
    frame.to_feather(tmp_path / "t.arrow")
    rows = [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]
    for content in (
        (tmp_path / "t.arrow").read_bytes(),
        frame.to_json(orient="records", lines=True, date_format="iso"),
        frame.to_json(orient="records", indent=1, date_format="iso"),
        workbook(Empty=[], Data=[["Sales"], [], *([None, *row] for row in rows), [], []]),
    ):
        assert_frame_equal(read(content), frame)


def test_a_workbooks_sheet_is_named_or_chosen_with_a_notice(read):
    content = workbook(
        Cover=[["About"]], May=[["a", "b"], [1, 2], [3, 4]], June=[["a", "b"], [5, 6]]
    )
    with pytest.warns(InputWarning, match="read the sheet 'May', not 'Cover', 'June'"):
        assert read(content)["a"].tolist() == [1, 3]
    assert read(content, sheet="june")["a"].item() == read(content, sheet=3)["a"].item() == 5
    with pytest.raises(InputError, match=r"no sheet 'July'\. It has 'Cover'"):
        read(content, sheet="July")


def test_json_keys_may_nest_and_differ(read):
    frame = read('{"a": 1, "at": {"x": 2.5}}\n\n{"b": "u", "a": null, "tags": [1]}\n')
    assert list(frame) == ["a", "at.x", "b", "tags"]
    assert frame.isna().to_numpy().tolist() == [
        [False, False, True, True],
        [True, True, False, False],
    ]
    with pytest.raises(InputError, match=r"not valid JSON.*line 2"):
        read('{"a": 1}\n{"a": \n'.rstrip())


def test_arff_keeps_nominal_words_and_fills_sparse_rows(read):
    frame = read(
        "% a note\n@RELATION r\n@ATTRIBUTE 'the size'\tREAL\n@attribute seed {none, 'a, b'}\n"
        "@attribute grade {1,2}\n@DATA\n1.5, none, 2\n?, 'a, b', ?\n{2 2}\n"
    )
    np.testing.assert_array_equal(frame["the size"], [1.5, np.nan, 0])
    assert frame["seed"].tolist() == ["none", "a, b", "none"]
    assert (frame["grade"].dtype, frame["grade"].isna().sum()) == ("category", 1)


def test_libsvm_has_its_label_query_and_numbered_features(read):
    frame = read("2 qid:7 1:0.5 3:1 #doc a\n0 qid:8 2:4\n")
    assert list(frame) == ["label", "qid", "feature_1", "feature_2", "feature_3"]
    assert frame.to_numpy().tolist() == [[2, 7, 0.5, 0, 1], [0, 8, 0, 4, 0]]


def test_standard_input_and_a_folder_of_parquet_files(read, tmp_path, monkeypatch):
    source, sink = os.pipe()
    os.write(sink, gzip.compress(CSV))
    os.close(sink)
    with open(source) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert_frame_equal(read_table("-"), read(CSV))
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5], "shop": ["a", "b", "b"]})
    frame.to_parquet(tmp_path / "folder", partition_cols=["shop"])
    assert_frame_equal(read_table(tmp_path / "folder"), frame)


def test_an_archive_of_several_tables_names_them(read):
    with pytest.raises(InputError, match="holds 2 files: 'a', 'b'"):
        read(zipped(a=CSV, b=CSV))
