"""The top of a delimited file: its separator, its titles and its header."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby, pairwise, takewhile

from tabgrove import limits
from tabgrove.errors import InputError
from tabgrove.reading.options import ReadOptions, notify, option
from tabgrove.reading.quoting import Dialect
from tabgrove.reading.separators import SNIFFED_ROWS, Row, first_rows, usual_width
from tabgrove.reading.typing import is_value, unwrapped
from tabgrove.table.cells import is_missing_word, level_key
from tabgrove.table.hints import names_key
from tabgrove.table.notation import DATE_ORDERS, readings, written_date
from tabgrove.table.schema import listing

_MOST_HEADER_ROWS = 30
_JUDGED_ROWS, _JUDGED_COLUMNS = 40, 1000


@dataclass(frozen=True)
class TextLayout:
    dialect: Dialect
    names: list[str]  # "" for a column without one
    header: list[str] | None  # as written, if there is one
    valued: list[int]  # the columns that hold numbers or dates
    body_start: int  # in characters
    skipped: int  # rows above the body


def find_layout(text: str, separator: str, options: ReadOptions, path: str) -> TextLayout:
    dialect = Dialect.of(text, separator, options.quote)
    given = 0 if options.header == "auto" else options.header
    if not (rows := first_rows(text, dialect, SNIFFED_ROWS + given)):
        raise InputError(
            f"{path} is empty, or has a line that never ends. It needs a header and rows."
        )
    rows = _before_widening(rows)
    first = _first_of_table(rows, usual_width(rows), options, path)
    above, rows = rows[:first], rows[first:]
    if (width := max(usual_width(rows), len(rows[0].cells))) > limits.MOST_COLUMNS:
        raise InputError(
            f"{path} has over {limits.MOST_COLUMNS:,} columns. Check its line ends, or use a "
            "sparse matrix."
        )
    body = [row.cells for row in rows[1:] if row.cells != rows[0].cells]
    lower = body[min(_MOST_HEADER_ROWS, len(body) // 2) :] if len(body) > 8 else []
    valued = [
        i
        for i in range(min(width, _JUDGED_COLUMNS))
        if any(
            _holds_values([x[i] for x in own[:_JUDGED_ROWS] if i < len(x)]) for own in (body, lower)
        )
    ]
    if options.header == "auto":
        _notify_of_skipped(above, rows[0], width, path)
    if _has_header(rows[0].cells, body, valued, options, path):
        header, full = rows[0].cells, [cells for cells in body if len(cells) == width]
        if len(header) == width - 1 and any(cells[-1] for cells in full):
            is_sure = text.startswith('"', rows[0].end) or options.header != "auto"
            header = _with_one_more_name(header, full, path, is_sure=is_sure)
        rows[0] = rows[0]._replace(cells=_widened(header, width))
        names, last = _read_names(above, rows, valued, options, path)
        return TextLayout(dialect, names, rows[0].cells, valued, last.end, last.number)
    last, names = above[-1] if above else Row([], 0, 0), [f"column_{i}" for i in range(width)]
    return TextLayout(dialect, names, None, valued, last.end, last.number)


def _notify_of_skipped(above: list[Row], first: Row, width: int, path: str) -> None:
    """Titles go without a word, but several cells right above the table may belong to it."""
    if not above or (row := above[-1]).number != first.number - 1 or row.n_filled < 2:
        return
    is_remark = row.cells[0].startswith("#") or row.cells[0].endswith(":")
    if not is_remark and (len(row.cells) < width or any(map(is_value, row.cells))):
        notify(
            path,
            f"row {row.number} ({listing([cell for cell in row.cells if cell], 4)}) is skipped as "
            f"a title, since the table has {width} columns. If it is the header, give "
            f"{option('header', row.number)}.",
        )


def _before_widening(rows: list[Row]) -> list[Row]:
    """Cut off wider rows that follow a header and rows of its width. They get their error later."""
    width = usual_width(rows)
    above = list(takewhile(lambda row: len(row.cells) != width, rows))
    runs = [list(run) for _, run in groupby(above, lambda row: len(row.cells))]
    if not runs or len(run := runs[-1]) < 2 or not 1 < len(run[0].cells) < width:
        return rows
    first, last, wide = run[0], run[-1], rows[len(above)]
    values = [list(filter(is_value, row.cells)) for row in (first, last, wide)]
    if values[0] or first.cells[0].startswith("#") or wide.number != last.number + 1:
        return rows
    goes_on = values[1] and values[2] and not _is_scale(values[2]) and 2 * len(first.cells) >= width
    are_words = len(run) > 3 and len(first.cells) == width - 1 > 2 and not values[1]
    return above if goes_on or are_words or set(first.cells) < set(wide.cells) else rows


def _with_one_more_name(
    header: list[str], body: list[list[str]], path: str, *, is_sure: bool
) -> list[str]:
    """R leaves out the name of its row names, which it quotes. Other files lack their last name."""
    firsts, lasts = ([cells[at] for cells in body] for at in (0, -1))
    if len(set(firsts)) < len(body) or (len(set(lasts)) == 1 and not is_sure):
        notify(path, "its rows have one cell more than its header, so their last cell has no name.")
        return header
    is_counted = firsts == [str(i + 1) for i in range(len(body))] and not names_key(header[0])
    if not (is_sure or is_counted):
        raise InputError(
            f"{path}: its rows have one cell more than its header has names. Add the name that is "
            f"lacking, or give {option('header', 1)} if the first cell names its row."
        )
    return ["", *header]


def _read_names(
    above: list[Row], rows: list[Row], valued: list[int], options: ReadOptions, path: str
) -> tuple[list[str], Row]:
    """And the header's last row. Where there are several, one fills the other's gaps."""
    headers = rows[: 1 + _count_further_headers(rows[1:-1][:_MOST_HEADER_ROWS], valued)]
    last, main, other = headers[-1], rows[0].cells, []
    if len(headers) > 1:
        choices = [_widened(row.cells, len(main)) for row in headers]
        if type(options.header) is not int:
            choices.sort(key=lambda cells: -len(set(cells[len(cells) > 2 :]) - {""}))
        main, other = choices[:2]
        numbers = "and {} are both" if len(headers) == 2 else "to {} are all"
        notify(
            path,
            f"rows {rows[0].number} {numbers.format(last.number)} read as the header, with the "
            f"names {listing(main, 5)}. To choose one, give such as "
            f"{option('header', last.number)}.",
        )
    elif above and above[-1].n_filled > 1 and above[-1].number == last.number - 1:
        other = above[-1].cells
    pairs = zip(main, _widened(other, len(main)), strict=True)
    names = [" ".join(unwrapped(own or above_it).split()) for own, above_it in pairs]
    return _distinct([names[0].removeprefix("# "), *names[1:]], path), last


def _widened(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _first_of_table(rows: list[Row], width: int, options: ReadOptions, path: str) -> int:
    """A title fills few of its cells, or has too few."""
    if type(options.header) is int and options.header:
        if (numbers := [row.number for row in rows]).count(options.header) == 0:
            raise InputError(f"{path}: header={options.header}, but that row is empty.")
        return numbers.index(options.header)
    # Notes may outnumber the rows, but they come first.
    usual = max(_usual_filled(rows), _usual_filled(rows[-5:]))

    def is_title(row: Row) -> bool:
        if len(row.cells) < width:
            is_short = len(row.cells) < width - 1 and not is_value(row.cells[0])
            return row.n_filled == 1 or is_short or row.cells[0].startswith("#")
        is_index_header = row.n_filled == 1 and usual == 2 and not row.cells[0]
        is_sparse = row.n_filled <= max(1, (usual - 1) // 2) and row.n_filled < usual
        return (
            is_sparse and not is_index_header and (row.n_filled == 1 or not is_value(row.cells[0]))
        )

    return next((i for i, row in enumerate(rows) if not is_title(row)), 0)


def _usual_filled(rows: list[Row]) -> int:
    return sorted(row.n_filled for row in rows)[len(rows) // 2 if len(rows) > 4 else -1]


def _holds_values(cells: list[str]) -> bool:
    known = [cell for cell in cells if not is_missing_word(cell)]
    return bool(known) and sum(map(is_value, known)) >= (0.7 if len(known) > 3 else 0.5) * len(
        known
    )


def _has_header(
    first: list[str], body: list[list[str]], valued: list[int], options: ReadOptions, path: str
) -> bool:
    if options.header != "auto":
        return bool(options.header)
    if options.expected:
        if {level_key(name) for name in options.expected} & set(map(level_key, first)):
            return True
        if all(re.fullmatch(r"column_\d+", name) for name in options.expected):
            return False
    known = [first[i] for i in valued if i < len(first) and not is_missing_word(first[i])]
    if known:
        is_data = all(map(is_value, known)) and not _is_scale(known)
    else:  # names do not come again in their own columns
        repeats = sum(
            any(cells[i : i + 1] == [cell] for cells in body)
            for i, cell in enumerate(first)
            if cell
        )
        is_data = repeats > len(first) / 2
    if is_data:
        notify(
            path,
            "its first row looks like data, so the columns are named by position, from column_0 "
            f"on. If it is the header, give {option('header', 1)}.",
        )
    return not is_data


def _is_scale(cells: list[str]) -> bool:
    """Years, positions or wavelengths, as names."""
    try:
        steps = [b - a for a, b in pairwise(map(float, cells))]
    except ValueError:  # one column per date
        dates = readings(cells, lambda x, how: written_date(x, how).date(), DATE_ORDERS).values()
        is_ordered = any(own in (sorted(set(own)), sorted(set(own))[::-1]) for own in dates)
        are_periods = is_ordered and all(len(re.findall(r"\d+", cell)) < 3 for cell in cells)
        return (are_periods and len(cells) > 1) or (
            bool(dates) and len(cells) > 3 and len(set(map(len, cells))) < 4
        )
    are_years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)
    is_even = len(set(steps)) == 1 and steps[0] != 0
    is_even = is_even and (are_years or (steps[0] == 1 and cells[0] == "0") or len(cells) > 4)
    return is_even or (len(cells) > (2 if are_years else 8) and min(steps) > 0)


def _count_further_headers(rows: list[Row], valued: list[int]) -> int:
    """Count the rows that describe the columns. Between those of words, some may hold numbers."""
    count = n_worded = 0
    for number, row in enumerate(rows, 1):
        if _is_second_header(row.cells, valued):
            count = number if 2 * (n_worded := n_worded + 1) >= number else count
    # Where the first column holds dates or numbers, a word there says what its row is.
    below = (row.cells[0] for row in rows[count:] if count and 0 in valued and len(valued) > 1)
    return count + len(list(takewhile(lambda x: not (is_value(x) or is_missing_word(x)), below)))


def _is_second_header(cells: list[str], valued: list[int]) -> bool:
    """Words in the columns of numbers: units, or names under a row of groups."""
    words = [cells[i] for i in valued if i < len(cells) and not is_missing_word(cells[i])]
    if not words or any(map(is_value, words)):
        return False
    is_alone = sum(not is_missing_word(cell) for cell in cells) == 1 < len(cells)
    return len(words) > 1 or words[0][0] in "([{" or is_alone


def _distinct(names: list[str], path: str) -> list[str]:
    taken, found, times = set(names), [], Counter[str]()
    for name in names:
        new = name
        while name and times[name] and new in taken:
            new, times[name] = f"{name}.{times[name]}", times[name] + 1
        times[name] = times[name] or 1
        taken.add(new)
        found.append(new)
    if renamed := [new for new, old in zip(found, names, strict=True) if new != old]:
        notify(path, f"some names repeat, so the later columns are called {listing(renamed, 5)}.")
    return found
