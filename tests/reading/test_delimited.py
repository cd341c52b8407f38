import codecs
import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from tabgrove import InputError, InputWarning, read_table
from tabgrove.reading.writing import write_table

CLEAN = "name,price,sold,code\nCafé,1.5,true,007\nNone,,false,012\nb c,1234.25,true,100\n"


def test_a_clean_file_gets_its_types(read):
    frame = read(CLEAN)
    assert frame["name"].tolist() == ["Café", "None", "b c"]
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
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("gb18030").replace(b"\xa8\xa6", b"\xe9"),
        CLEAN.replace(",", ", ").replace("b c", '"b c"'),
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
        CLEAN.replace("007", '"=""007"""'),
        CLEAN.replace("1.5", "$1.50").replace("1234.25", '"$1,234.25"'),
        CLEAN.replace(",", ";").replace("1.5", "1,50 €").replace("1234.25", "1\u00a0234,25 €"),
        CLEAN.replace("1234.25", "1'234.25"),
        CLEAN.replace("1.5", "150%").replace("1234.25", "123425%"),
        CLEAN.replace("1.5", "\uff11.\uff15"),
        CLEAN.replace(",,", ",#DIV/0!,"),
        CLEAN.replace("true", "WAHR").replace("false", "FALSCH"),
        CLEAN.replace("Café", "Café  "),
        CLEAN.replace("code\n", "code\n,-,,\n"),
        "# made on Monday\n# by hand\n" + CLEAN,
        "Sales\nExported:,2024-05-01\n\n" + CLEAN,
        'name price sold code\nCafé 1.5 true 007\nNone NA false 012\n"b c" 1234.25\ttrue 100\n',
        "name   price    sold   code\nCafé   1.5      true   007\nNone            false  012\nb c  "
        "  1234.25  true   100\n",
        "|name|price|sold|code|\n|---|---|---|---|\n"
        + "".join(f"|{x.replace(',', '|')}|\n" for x in CLEAN.splitlines()[1:]),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, content):
    assert_frame_equal(read(content), read(CLEAN))


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        (CLEAN + "Total,1235.75,,\n", "1 row.s. of totals or notes.*'Total"),
        (CLEAN + "\nSource: the shop, May\n* estimated\n", "2 row.s. of totals or notes"),
        (CLEAN + "Prices are without tax,,,\n", "totals or notes"),
        (CLEAN.replace("code\n", "code\n,(EUR),,\n"), "rows 1 and 2 are both read as the header"),
        (CLEAN.replace("\nb c", "\n\nJune\nname,price,sold,code\nb c"), "2 tables are read as one"),
        (CLEAN + "\nshop,staff\nOslo,3\nRome,4\n", "another table starts in row 6.*--table 2"),
        (CLEAN + "\nshop,staff,area,rent\nOslo,3,4,5\n", "another table starts"),
    ],
)
def test_rows_that_are_no_data_are_left_out_with_a_notice(read, content, notice):
    with pytest.warns(InputWarning, match=f"table.csv: .*{notice}"):
        assert_frame_equal(read(content), read(CLEAN))


def test_the_options_that_notices_name_settle_the_file(read):
    stacked = CLEAN + "\nStaff\nshop,staff\nOslo,3\nRome,4\n"
    assert read(stacked, table=2).to_dict("list") == {"shop": ["Oslo", "Rome"], "staff": [3, 4]}
    assert_frame_equal(read(stacked, table=1), read(CLEAN))
    assert list(read("a,b\nc,d\n1,2\n", header=2)) == ["c", "d"]
    assert read("a,b\nc,d\n", header=False).shape == (2, 2)
    assert read("a:b\n1:2\n", separator=":")["b"].item() == 2
    assert read("город,n\nМосква,1\n".encode("cp1251"), encoding="cp1251").iloc[0, 0] == "Москва"
    assert read("a;b\n1.234;x\n", decimal=",")["a"].item() == 1234
    assert read("a,b\n01/02/2024,x\n", dates="mdy")["a"].item() == pd.Timestamp("2024-01-02")
    with pytest.raises(InputError, match="dates must be 'dmy' or 'mdy'"):
        read(CLEAN, dates="ymd")


def test_an_unlabelled_row_of_sums_is_a_total(read):
    with pytest.warns(InputWarning, match="total"):
        assert len(read("k,a,b\nx,1,5\ny,2,6\nz,4,7\n,7,18\n")) == 3
    assert len(read("k,a,b\nx,1,5\ny,2,6\nz,4,7\n,7,19\n")) == 4


def test_a_first_row_of_data_is_no_header_but_years_are(read):
    with pytest.warns(InputWarning, match="named by position"):
        frame = read("3,?,audi,9.5\n1,164,bmw,7\n2,150,audi,8\n")
    assert list(frame) == [f"column_{i}" for i in range(4)]
    np.testing.assert_array_equal(frame["column_1"], [np.nan, 164, 150])
    assert list(read("land,2016,2015\nx,1.5,2\ny,3,4\n")) == ["land", "2016", "2015"]
    assert list(read("0,1,2\n1.5,2,3\n3,4,5\n")) == ["0", "1", "2"]


def test_repeated_names_and_rows_that_end_early_get_a_notice(read):
    with pytest.warns(InputWarning, match="called 'a.1'"):
        assert list(read("a,b,a\n1,2,3\n")) == ["a", "b", "a.1"]
    with pytest.warns(InputWarning, match="1 row.s. end early, first row 4"):
        frame = read('a,b,c\n1,"x\ny",3\n\n4,5\n7,8,9\n1,1,1\n')
    assert frame["a"].tolist() == [1, 4, 7, 1]
    assert frame["c"].isna().tolist() == [False, True, False, False]


def test_a_stray_control_character_does_not_make_a_file_binary(read):
    assert len(read("n,text\n1,a\0b\n" + "2,plain words\n" * 9)) == 10


def test_chinese_text_is_told_from_western(read):
    assert read("地区,2017年\n北京市,1.5\n".encode("gbk")).to_dict("list") == {
        "地区": ["北京市"],
        "2017年": [1.5],
    }
    assert list(read("t(°C),n\n1,2\n".encode("cp1252"))) == ["t(°C)", "n"]


CITIES = {
    "cp1250": ["Plzeň", "České Budějovice", "Brno", "Třebíč"],
    "cp1251": ["Москва", "Казань", "Пермь"],
    "cp1252": ["Genève", "São Paulo", "München"],
    "cp1253": ["Αθήνα", "Πάτρα", "Βόλος"],
    "cp1254": ["İstanbul", "Muğla", "Eskişehir", "Aydın"],
    "cp1255": ["ירושלים", "חיפה"],
    "cp1256": ["القاهرة", "الرياض"],
    "cp874": ["กรุงเทพ", "เชียงใหม่"],
    "cp932": ["東京", "大阪", "さいたま"],
    "cp949": ["서울", "부산", "대구"],
    "big5": ["臺北", "高雄", "臺中"],
}


def cities_in(encoding, names):
    return ("city,n\n" + "".join(f"{name},{i}\n" for i, name in enumerate(names * 9))).encode(
        encoding
    )


@pytest.mark.filterwarnings("ignore:.*its encoding is guessed")
@pytest.mark.parametrize("n_plain", [0, 3000])
@pytest.mark.parametrize("encoding", CITIES)
def test_the_usual_windows_encodings_are_recognised_however_late(read, encoding, n_plain):
    names = ["Oslo"] * n_plain + CITIES[encoding]
    assert set(read(cities_in(encoding, names))["city"]) == set(names)


@pytest.mark.parametrize("name", ["£", "µg/m³", "nº 5", "½", "España", "Sète", "naïve", "Zürich"])
def test_a_western_file_is_read_as_one_from_a_single_sign(read, name):
    assert set(read(cities_in("cp1252", [name]))["city"]) == {name}


def test_a_guess_from_few_letters_gets_a_notice_and_the_option_settles_it(read):
    encoding, names = "cp1250", ["Třebíč"]
    with pytest.warns(InputWarning, match="encoding is guessed.*--encoding"):
        read(content := cities_in(encoding, names))
    assert set(read(content, encoding=encoding)["city"]) == set(names)


def test_control_characters_may_part_the_cells(read):
    assert read("a\x01b\n1\x012\n", separator="\x01").to_dict("list") == {"a": [1], "b": [2]}


def test_na_is_a_value_among_codes_and_missing_among_words(read):
    frame = read("land,colour,seed\nDE,red,none\nNA,NA,?\nFR,blue,other\n")
    assert frame.isna().sum().tolist() == [0, 1, 1]


def test_one_column_settles_the_dates_and_decimals_of_another(read):
    frame = read("a;b;x;y\n01/02/2024;25/02/2024;1.234;2,5\n03/02/2024;26/02/2024;7.000;3\n")
    assert frame.iloc[0].tolist() == [
        pd.Timestamp("2024-02-01"),
        pd.Timestamp("2024-02-25"),
        1234,
        2.5,
    ]
    assert read("a,n\n01/02/2024,1\n")["a"].item() == "01/02/2024"


def test_a_code_for_missing_gets_a_notice_and_an_option(read):
    content = "t,n\n" + "".join(f"{i % 7 if i % 5 else -200},{i * 10 - 200}\n" for i in range(30))
    with pytest.warns(
        InputWarning, match="-200 is far from the other values of 't'. .*--missing -200"
    ):
        read(content)
    assert read(content, missing=[-200])["t"].isna().sum() == 6


cells = {
    "whole": st.integers(-(10**9), 10**9),
    "real": st.floats(-1e6, 1e6).map(lambda x: round(x, 2) + 0.0625),
    "word": st.text('ab ,;"é\n').map("x{}y".format),
}


@given(
    rows=st.lists(st.fixed_dictionaries(cells), min_size=3, max_size=8),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_any_table_survives_any_usual_dialect(
    tmp_path_factory, rows, separator, quoting, encoding, end
):
    frame, path = pd.DataFrame(rows), tmp_path_factory.mktemp("dialect") / "t"
    mark = "," if separator == ";" else "."
    frame.to_csv(
        path,
        sep=separator,
        quoting=quoting,
        encoding=encoding,
        lineterminator=end,
        decimal=mark,
        index=False,
    )
    assert_frame_equal(read_table(path), frame, check_dtype=False)


@pytest.mark.filterwarnings("ignore::tabgrove.InputWarning")
@settings(max_examples=300)
@given(st.binary(max_size=40) | st.text('a1-. ,;"\n\r\t|/:{@', max_size=60).map(str.encode))
def test_any_bytes_give_a_table_or_a_clear_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "bytes.csv"
    path.write_bytes(content)
    try:
        assert read_table(path).columns.is_unique
    except InputError as error:
        assert "bytes.csv" in str(error)  # noqa: PT017


def test_long_identifiers_and_requested_columns_stay_text(read):
    frame = read("id,size\n12345678901234567891,1.50\n12345678901234567892,2\n", as_text=["size"])
    assert frame["id"].nunique() == 2
    assert frame["size"].tolist() == ["1.50", "2"]


def test_an_ambiguous_comma_is_never_silent(read):
    with pytest.warns(InputWarning, match="'a'.*as 1.234.*--decimal ."):
        assert read("a;b\n1,234;x\n")["a"].item() == 1.234
    with pytest.warns(InputWarning, match="'a'.*as 1234.*--decimal ,"):
        assert read('a,b\n"1,234",x\n')["a"].item() == 1234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "row 3 has 3 cell"),
        ("a,b\n1,2\n3\n4,5\n", "row 3 has 1 cell"),
        ('a,b\n1,"x\n2,y\n3,z\n', "quote that never closes"),
        ("a,b\né,ü\nñ,ö\nè,".encode() + b"\xe9\n", "line 4 is not text in utf-8.*--encoding"),
        (b"PK\x03\x04...", "damaged"),
        (b"\x89PNG\x00\x00", "no format"),
        ("<html><table>", "a page"),
        (b"SQLite format 3\0", "not a database"),
        (b"<stata_dta>cut short", "no whole Stata table"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "git lfs pull"),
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
    write_table([pd.DataFrame({"=name": cells, "n": -1.5})], tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'@cmd", "-5", "+", "plain"]
    assert rows[1][1] == "-1.5"
