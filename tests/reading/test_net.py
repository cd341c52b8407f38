"""Whatever the reader cannot account for gets a notice or an error, which names the remedy."""

import io
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from tabgrove import InputError, InputWarning, read_table, scan_table

SALES = [("north", 410, 2.5), ("south", 980, 4.25), ("west", 125, 1.5), ("east", 77, 8.0)] * 2
HEADER = "shop,units,price\n"
BODY = "".join(f"{shop},{units},{price}\n" for shop, units, price in SALES)
TABLE = pd.DataFrame(SALES, columns=["shop", "units", "price"])


def noticing(text):
    return pytest.warns(InputWarning, match=text)


def sheet_of(rows, merged=()):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(out)
    return out.getvalue()


@pytest.mark.parametrize("label", ["Razem", "Yhteensä", "All shops", "Payments Total", ""])
def test_a_last_row_of_sums_is_left_out_in_any_language_unless_footer_keeps_it(read, label):
    content = f"{HEADER}{BODY}{label},3184,32.5\n"
    with noticing("total.*--footer 0"):
        assert_frame_equal(read(content), TABLE)
    assert len(read(content, footer=0)) == 9
    assert len(read(content, footer=3)) == 6


def test_sums_are_found_in_any_notation(read):
    rows = "".join(f"x{i};1.{i}00,50 €\n" for i in range(6))
    with noticing("total"):
        assert len(read(f"Konto;Betrag\n{rows}Endstand;7.503,00 €\n")) == 6


def test_a_sum_that_may_be_chance_stays(read):
    assert len(read("k,n\na,1\nb,2\nc,4\nd,7\n")) == 4


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(12, 60), st.integers(1, 3), st.integers(-3, 1))
def test_ordinary_small_numbers_lose_no_row_and_get_no_notice(
    tmp_path_factory, seed, n_rows, n_columns, lowest
):
    values = np.random.default_rng(seed).integers(lowest, 6, (n_rows, n_columns))
    frame = pd.DataFrame(values).add_prefix("c").assign(name="x")
    frame.to_csv(path := tmp_path_factory.getbasetemp() / "small.csv", index=False)
    assert_frame_equal(read_table(path), frame)


@pytest.mark.parametrize(
    "below", [",,$\n", ",-,EUR\n", "Which shop?,How many?,At what price?\n{id:1},{id:2},{id:3}\n"]
)
def test_further_header_rows_are_no_data(read, below):
    with noticing("read as the header"):
        assert_frame_equal(read(HEADER + below + BODY), TABLE)


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("a,b\nw,x,y,z\n" + "v,u,t,s\n" * 3, r"row 1 \('a', 'b'\) is skipped.*--header 1"),
        (HEADER + BODY + "#7,12\n" + BODY, "start with # are skipped"),
        (HEADER + BODY + '"big" shop,1,2\n', "in row 10, a cell goes on.*--quote none"),
    ],
)
def test_a_doubt_is_told(read, content, notice):
    with noticing(notice):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((HEADER + BODY).replace(",", "^"), r"one column.*--separator '\^'"),
        ("".join(f'"{x}"\n' for x in (HEADER + BODY).splitlines()), "one column.*--quote none"),
        (HEADER + '"big,1,2\n"old" shop,3,4\n' + BODY, "rows would be joined.*--quote none"),
        ("shop,n\na,410\nb,980\nc,1.250\nd,77\n", "'1.250' may be a decimal.*--decimal ,"),
        ("shop;n\na;1.250\nb;2.300\n", "'1.250' may be a decimal"),
        ("shop\tn\na\t1,250\nb\t2,300\n", "'1,250' may be a decimal"),
        ("name,a\nx,1,5\ny,2,6\nz,4,8\n", "one cell more.*--header 1"),
        (HEADER + BODY + BODY.replace(",", ",7,", 99) * 3, "row 10 has 5 cell"),
        (HEADER + BODY + BODY.replace("\n", ",7\n") * 3, "row 10 has 4 cell"),
        ("a,b,c\n" + "x,y,z\n" * 5 + "x,new,y,z\n" * 20, "row 7 has 4 cell"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


HALF = BODY[: len(BODY) // 2]


@pytest.mark.parametrize(
    "body",
    [
        f"{HALF}A,1592,16.25\n{HALF}B,1592,16.25\nAlles,3184,32.5\n",
        f"{HALF}First total,1592,\n{HALF}Second total,1592,\n",
        f"Total,1592,4.06\n{HALF}Total,1592,4.06\n{HALF}",
        f"{HALF}Subtotal,,4.06\n{HALF}",
        f"{HALF}Second half,,\n{HALF}",
        f"{BODY}Keskiarvo,398,4.06\n",
        f"{BODY}Razem,3184,32.5\nŚrednia,398,4.06\n",
        f"Kaikki,3184,32.5\n{BODY}",
    ],
)
def test_subtotals_headings_and_means_are_no_data_unless_footer_keeps_them(read, body):
    with noticing("left out.*--footer 0"):
        assert_frame_equal(read(HEADER + body), TABLE)
    assert len(read(HEADER + body, footer=0)) == body.count("\n")


def test_a_file_with_subtotals_is_not_read_in_parts(tmp_path):
    (path := tmp_path / "t.csv").write_text(f"{HEADER}{HALF}Subtotal,1592,16.25\n{HALF}")
    with pytest.raises(InputError, match=r"has a subtotal.*--no-stream"):
        scan_table(path).sample  # noqa: B018


@pytest.mark.parametrize("first", ["2020-0{}-01", "sample {}"])
def test_many_rows_that_describe_the_columns_are_no_data(read, first):
    about = "Unit,t,kg\nKind,stock,flow\nMonth,3,3\nBasis,trend,trend\nCount,8,8\n" * 2
    rows = "".join(f"{first.format(i + 1)},{u},{p}\n" for i, (_, u, p) in enumerate(SALES))
    rows += "".join(f"{first.format(9)},{u},{p}\n" for _, u, p in SALES) * 3
    with noticing("read as the header"):
        assert_frame_equal(read(f"{HEADER}{about}Code,W1,B2\n{rows}"), read(HEADER + rows))


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_narrow_block_about_the_table_is_not_the_table(read, gap):
    about = "Name,Value,Unit\n" + "".join(f"gain {i},{i}.5,dB\n" for i in range(5))
    table = pd.concat([TABLE, TABLE.add_prefix("old ")], axis=1)
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        assert_frame_equal(read(about + gap + table.to_csv(index=False)), table)


def test_numbers_in_quotes_of_any_kind_are_numbers(read):
    assert read("k,n,m\na,'1',\u201c3\u201d\nb,'2',\u201c4\u201d\n").iloc[1].tolist() == ["b", 2, 4]


def test_a_tab_among_aligned_columns_parts_them_as_the_spaces_do(read):
    rows = "".join(f'{u:<7}{p:<8}{i}\t"shop {s}"\n' for i, (s, u, p) in enumerate(SALES))
    frame = read("units  price   n\tshop\n" + rows)
    assert_frame_equal(frame[["units", "price"]], TABLE[["units", "price"]])
    assert frame["shop"][0] == "shop north"


@pytest.mark.parametrize(
    "header", ["\ufeff" + HEADER, '\ufeff"shop","units","price"\n', "Shop, Units, PRICE\n"]
)
def test_files_joined_end_to_end_are_one_table(read, header):
    with noticing("header comes again in row 10"):
        frame = read(HEADER + BODY + header + BODY)
    assert_frame_equal(frame, pd.concat([TABLE] * 2, ignore_index=True))


def test_a_joined_file_with_its_columns_in_another_order_is_not_mixed_in(read):
    swapped = TABLE[["shop", "price", "units"]].to_csv(index=False)
    with pytest.raises(InputError, match="row 10 has the header's names in another order"):
        read(HEADER + BODY + swapped)
    with noticing("another table starts"):
        assert_frame_equal(read(f"{HEADER}{BODY}\n{swapped}"), TABLE)


@pytest.mark.parametrize(
    "content",
    [
        "a,b,c\nb,a,c\nA,B,C\nc,b,a\n",  # ballots
        "k,cover,n\n" + "a,Total,20\nb,Part,31\nc,Part,44\n" * 9,
        "k,size\n" + "a,1\nb,2\nc,3\nd,4+\n" * 9,
        "k,diagnosis\n" + "a,428\nb,250.8\n" * 15 + "c,V57\n" + "a,414\n" * 9,
        "k,x,y\n" + "a,1,\nb,,2\nc,3,4\nd,,\n" * 9,
        "x,y\n" + "-1,-1\n1,1\n0,0\n-1,1\n1,-1\n" * 2 + "0,0\n",  # an experiment's centre
    ],
)
def test_data_that_only_resembles_a_heading_a_stray_or_a_mean_is_read_quietly(read, content):
    assert len(read(content, header=1)) == content.count("\n") - 1


def test_the_zero_date_of_mysql_is_missing(read):
    dates = read("k,day\na,2021-03-01\nb,0000-00-00\n")["day"]
    assert dates.tolist() == [pd.Timestamp("2021-03-01"), pd.NaT]


def test_the_quote_option_settles_what_a_quote_is(read):
    assert read('shop,n\n"big" shop,1\n', quote="none")["shop"].item() == '"big" shop'
    assert read("n,shop\n1,'a, b'\n", quote="single")["shop"].item() == "a, b"
    with pytest.raises(InputError, match="quote must be"):
        read(HEADER + BODY, quote="`")


def test_names_stay_on_their_columns_where_the_header_is_one_short(read):
    with noticing("last cell"):
        assert_frame_equal(read(HEADER + BODY.replace("\n", ",0\n")).iloc[:, :3], TABLE)
    from_r = '"units","price"\n' + "".join(f'"{i}",{u},{p}\n' for i, (_, u, p) in enumerate(SALES))
    assert_frame_equal(read(from_r), TABLE[["units", "price"]])


def test_quotes_after_backslashes_are_read_whole_and_in_parts(tmp_path, small_parts):
    texts = [f'he said "no, {i}\\"\nand left' for i in range(400)]
    escaped = (text.replace("\\", "\\\\").replace('"', '\\"') for text in texts)
    (path := tmp_path / "t.csv").write_text("text,n\n" + "".join(f'"{x}",1\n' for x in escaped))
    assert read_table(path)["text"].tolist() == texts
    assert pd.concat(scan_table(path).parts())["text"].tolist() == texts


def test_a_backslash_in_an_ordinary_file_stays(read):
    assert read('path,n\n"C:\\a\\",1\n"D:\\",2\n')["path"].tolist() == ["C:\\a\\", "D:\\"]


def test_notes_may_outnumber_the_rows(read):
    notes = [f"Note {i}: for information only" for i in range(30)]
    assert_frame_equal(read("\n".join(notes) + "\n\n" + HEADER + BODY), TABLE)
    with_commas = "".join(f"Hinweis {i}, bitte lesen\n" for i in range(30))
    assert_frame_equal(read(with_commas + (HEADER + BODY).replace(",", ";")), TABLE)
    rows = [*([each] for each in notes), [], list(TABLE), *SALES]
    assert_frame_equal(read(sheet_of(rows), "t.xlsx"), TABLE)


def test_a_point_among_larger_whole_numbers_groups_thousands_in_a_semicolon_file(read):
    with noticing("read as 1250"):
        assert read("k;n\na;410\nb;980\nc;1.250\nd;77\n")["n"].tolist() == [410, 980, 1250, 77]
    assert read("k,n\na,2\nb,3\nc,1.125\n")["n"].tolist() == [2, 3, 1.125]


def test_wrapped_names_struck_out_cells_and_padded_numbers(read):
    frame = read('="code",x\n008.45,***\n038.1,2.5\n038.10,:\n')
    assert frame["code"].tolist() == ["008.45", "038.1", "038.10"]
    np.testing.assert_array_equal(frame["x"], [np.nan, 2.5, np.nan])
    readings = read("k,t\n" + "".join(f"a,{i / 2:04.1f}\n" for i in range(40)))
    assert readings["t"].tolist() == [i / 2 for i in range(40)]


def test_months_may_name_columns_or_fill_one(read):
    assert list(read("land,2021-01,2021-02\nx,1.5,2\ny,3,4\n")) == ["land", "2021-01", "2021-02"]
    written = ["2021-07", "2021M07", "07/2021", "2021Q3", "Q3 2021", "2021年7月", "2021.07.01."]
    frame = read(",".join("abcdefg") + "\n" + ",".join(written) + "\n")
    assert set(frame.iloc[0]) == {pd.Timestamp("2021-07-01")}
    assert read("k,week\na,2021-W01\n")["week"].item() == pd.Timestamp("2021-01-04")
    assert read("k,season\na,2011-12\nb,2012-13\n")["season"].tolist() == ["2011-12", "2012-13"]


def test_merged_cells_fill_their_rows_and_bare_formulas_are_refused(read):
    rows = [["Sales"], [], ["region", "n"], ["East", 1], [None, 2], ["West", 5], [None, 4]]
    frame = read(sheet_of(rows, ["A1:B1", "A4:A5", "A6:A7"]), "t.xlsx")
    assert frame["region"].tolist() == ["East", "East", "West", "West"]
    bare = sheet_of([["a", "b", "c"], [1, 2, "=A2*2"], [3, 5, "=A3*2"]])
    with pytest.raises(InputError, match=r"2 formula.*first in C2.*--missing ="):
        read(bare, "t.xlsx")
    assert read(bare, "t.xlsx", missing=["="])["b"].tolist() == [2, 5]


def test_a_sheets_own_numbers_leave_no_doubt_about_their_point(read):
    assert read(sheet_of([["k", "n"], ["a", 410], ["b", 1.125]]), "t.xlsx")["n"][1] == 1.125


def test_a_wide_table_is_typed_as_a_narrow_one(read):
    kinds = [["1", "2", "-3"], ["1.5", "", "2e3"], ["1", "", "3"], ["007", "1", "2"], list("abc")]
    rows = ["a,b,c,d,e", *map(",".join, zip(*kinds, strict=True))]
    header = ",".join(f"{name}{i}" for i in range(120) for name in "abcde")
    wide = read("\n".join([header, *(",".join([row] * 120) for row in rows[1:])]))
    assert_frame_equal(wide.iloc[:, -5:].set_axis(list("abcde"), axis=1), read("\n".join(rows)))


SEEDS = [
    (HEADER + BODY + "Total,3184,32.5\n").encode(),
    b'a;b\n"x \\"y\\"";1.250\n\'z\';01.02.2024 10:00+01:00\n',
    b"@relation r\n@attribute a {x,y}\n@attribute d date yyyyMMdd\n@data\nx,20200102,{2}\n{0 y}\n",
    b"1,2 qid:1 1:0.5 3:nan # c\n0 qid:1 2:1\n",
    b'{"columns":["a","b"],"data":[[1,"x"],[2,null]]}',
    b'{"a":{"0":1,"1":2},"b":{"0":{"c":[3]},"1":"y"}}',
    TABLE.to_parquet(),
    sheet_of([list(TABLE), *SALES], ["A2:A3"]),
]
_EDITS = st.tuples(
    st.floats(0, 1),
    st.integers(0, 4),
    st.binary(max_size=2) | st.text("019-.,;:\"'\n {}[]%\\#e?", max_size=3).map(str.encode),
)


@settings(max_examples=600)
@given(st.sampled_from(SEEDS), st.lists(_EDITS, min_size=1, max_size=3))
def test_an_edited_file_of_any_format_gives_a_table_or_a_clear_error(
    tmp_path_factory, content, edits
):
    for place, n_cut, inserted in edits:
        at = int(place * len(content))
        content = content[:at] + inserted + content[at + n_cut :]
    (path := tmp_path_factory.getbasetemp() / "edited").write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            assert read_table(path).columns.is_unique
    except InputError as error:
        assert "edited" in str(error)  # noqa: PT017


def test_damage_inside_a_workbook_is_named(read):
    book = bytearray(sheet_of([list(TABLE), *SALES]))
    book[book.index(b"sheet1.xml") + 10] = 0xFF  # no kind of block that deflate has
    with pytest.raises(InputError, match=r"table\.csv is damaged"):
        read(bytes(book))
