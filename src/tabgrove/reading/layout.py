"""The top of a delimited file: its separator, its titles and its header."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from tabgrove import limits
from tabgrove.errors import InputError
from tabgrove.reading.options import ReadOptions, notify, option
from tabgrove.reading.separators import SNIFFED_ROWS, Row, first_rows, usual_width
from tabgrove.reading.typing import is_value
from tabgrove.table.cells import is_missing_word, level_key
from tabgrove.table.schema import listing


@dataclass(frozen=True)
class TextLayout:
    separator: str
    quote: str
    names: list[str]  # "" for a column without one
    header: list[str] | None  # as written, if there is one
    valued: list[int]  # the columns that hold numbers or dates
    body_start: int  # in characters
    skipped: int  # rows above the body
    is_padded: bool  # a space follows the separator, also before a quote


def find_layout(text: str, separator: str, options: ReadOptions, path: str) -> TextLayout:
    quote, given = _find_quote(text, separator), 0 if options.header == "auto" else options.header
    if not (rows := first_rows(text, separator, quote, SNIFFED_ROWS + given)):
        raise InputError(
            f"{path} is empty, or has a line that never ends. It needs a header and rows."
        )
    first = _first_of_table(rows, usual_width(rows), options, path)
    above, rows = rows[:first], rows[first:]
    if (width := max(usual_width(rows), len(rows[0].cells))) > limits.MOST_COLUMNS:
        raise InputError(
            f"{path} has over {limits.MOST_COLUMNS:,} columns. Check its line ends, or use a "
            "sparse matrix."
        )
    body = [row.cells for row in rows[1:] if row.cells != rows[0].cells]
    valued = [i for i in range(width) if _holds_values([c[i] for c in body[:40] if i < len(c)])]
    is_padded = f"{separator} {quote}" in text[: rows[-1].end]
    if _has_header(rows[0].cells, body, valued, options, path):
        header = rows[0].cells
        if len(header) == width - 1 and any(cells[-1] for cells in body if len(cells) == width):
            header = ["", *header]  # R leaves out the name of its row names
        rows[0] = rows[0]._replace(cells=_widened(header, width))
        names, last = _read_names(above, rows, valued, options, path)
        return TextLayout(
            separator, quote, names, rows[0].cells, valued, last.end, last.number, is_padded
        )
    last, names = above[-1] if above else Row([], 0, 0), [f"column_{i}" for i in range(width)]
    return TextLayout(separator, quote, names, None, valued, last.end, last.number, is_padded)


def _find_quote(text: str, separator: str) -> str:
    start = text[:5000].lstrip()
    is_single = re.match(rf"'[^'\n]*'{re.escape(separator)}", start) and '"' not in start
    return "'" if is_single else '"'


def _read_names(
    above: list[Row], rows: list[Row], valued: list[int], options: ReadOptions, path: str
) -> tuple[list[str], Row]:
    """And the header's last row. Where there are two, one fills the other's gaps."""
    last, main, other = rows[0], rows[0].cells, []
    if len(rows) > 2 and _is_second_header(rows[1].cells, valued):
        last, other = rows[1], _widened(rows[1].cells, len(main))
        if len(set(other) - {""}) > len(set(main) - {""}) and type(options.header) is not int:
            main, other = other, main
        notify(
            path,
            f"rows {rows[0].number} and {last.number} are both read as the header, with the names "
            f"{listing(main, 5)}. To choose one, give such as {option('header', last.number)}.",
        )
    elif above and above[-1].n_filled > 1 and above[-1].number == last.number - 1:
        other = above[-1].cells
    names = [
        " ".join((a or b).split()) for a, b in zip(main, _widened(other, len(main)), strict=True)
    ]
    return _distinct([names[0].removeprefix("# "), *names[1:]], path), last


def _widened(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _first_of_table(rows: list[Row], width: int, options: ReadOptions, path: str) -> int:
    """A title fills few of its cells, or has too few."""
    if type(options.header) is int and options.header:
        if (numbers := [row.number for row in rows]).count(options.header) == 0:
            raise InputError(f"{path}: header={options.header}, but that row is empty.")
        return numbers.index(options.header)
    usual = sorted(row.n_filled for row in rows)[len(rows) // 2 if len(rows) > 4 else -1]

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
        are_dates = all(re.search(r"\d[-/.]\d+[-/.]\d", cell) for cell in cells)
        return are_dates and len(cells) > 3 and len(set(map(len, cells))) < 4
    are_years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)
    is_even = len(set(steps)) == 1 and steps[0] != 0
    is_even = is_even and (are_years or (steps[0] == 1 and cells[0] == "0") or len(cells) > 4)
    return is_even or (len(cells) > (2 if are_years else 8) and min(steps) > 0)


def _is_second_header(cells: list[str], valued: list[int]) -> bool:
    """Words in the columns of numbers: units, or names under a row of groups."""
    words = [cells[i] for i in valued if i < len(cells) and not is_missing_word(cells[i])]
    if not words or any(map(is_value, words)):
        return False
    return len(words) > 1 or words[0][0] in "([" or sum(map(bool, cells)) == 1 < len(cells)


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
