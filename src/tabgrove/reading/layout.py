"""The top of a delimited file: its separator, its titles and its header."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from tabgrove import limits
from tabgrove.errors import InputError
from tabgrove.reading.options import Options, notify, option
from tabgrove.reading.typing import is_value
from tabgrove.table.cells import is_missing_word, level_key
from tabgrove.table.schema import listing

SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",")  # on a tie, a comma is the likeliest to lie inside cells
_SNIFFED_ROWS = 200
_RULE = re.compile(r"[-=_:+|\s]*[-=_]{3}[-=_:+|\s]*")


class Row(NamedTuple):
    cells: list[str]  # stripped
    end: int  # in characters
    number: int  # from 1, blank ones counted

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    separator: str
    quote: str
    names: list[str]  # "" for a column without one
    header: list[str] | None  # as written, if there is one
    valued: list[int]  # the columns that hold numbers or dates
    body_start: int  # in characters
    skipped: int  # rows above the body
    is_padded: bool  # a space follows the separator, also before a quote


def first_rows(
    text: str, separator: str, quote: str = '"', most: int | None = _SNIFFED_ROWS
) -> list[Row]:
    """Those that are neither blank nor ruled lines."""
    lines, rows = io.StringIO(text, newline=""), []
    reader = csv.reader(
        iter(lines.readline, ""), delimiter=separator, quotechar=quote, skipinitialspace=True
    )
    try:
        for number, cells in enumerate(islice(reader, most), 1):
            if (joined := "".join(cells)).strip() and not _RULE.fullmatch(joined):
                rows.append(Row([cell.strip() for cell in cells], lines.tell(), number))
    except csv.Error:  # a huge cell; the rows so far will do
        pass
    return rows


def find_separator(text: str) -> str:
    """The one that gives the most rows the same number of cells, above one."""

    def merit(rows: list[Row]) -> tuple[int, int]:
        counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return max(((n_rows, width) for width, n_rows in counts.items()), default=(0, 1))

    found = {separator: first_rows(text, separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS, key=lambda separator: merit(found[separator])[0])
    (n_rows, width), n_all = merit(found[best]), len(found[best])
    if n_rows < n_all and n_all > 1:
        spaced = first_rows(spaces_to_commas("".join(text.splitlines(True)[:_SNIFFED_ROWS])), ",")
        n_spaced, spaced_width = merit(spaced)
        has_numbers = any(is_value(cell) for cell in spaced[-1].cells) if spaced else False
        if (
            n_spaced > max(n_rows, 0.8 * n_all)
            and spaced_width > width
            and (has_numbers or "  " in text)
            and len(spaced[0].cells) > (n_spaced == n_all - 1 and spaced_width == 2)
        ):
            return SPACES
    return (
        best
        if n_rows > (n_all / 2 if n_all > 20 else 0)
        else ("," if n_rows == 0 or best != "," else "\x1f")
    )


def spaces_to_commas(text: str) -> str:
    """Cells are parted by blanks; or, where that gives ragged rows, by the gaps that all share."""
    lines = [line for line in text.splitlines() if not _RULE.fullmatch(line)]
    rows = [
        [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', line)] for line in lines
    ]
    if len({len(row) for row in rows if row}) > 1:
        lines = [line.expandtabs() for line in lines]
        gapped = [line for line in lines if "  " in line.strip()]
        used = {
            i
            for line in gapped[:1000]
            for found in re.finditer(r"\S+( \S+)*", line)
            for i in range(*found.span())
        }
        starts = [0, *sorted(i for i in used if i - 1 not in used)[1:], None]
        n_agreeing = Counter(len(row) for row in rows if row).most_common(1)[0]
        if (
            len(gapped) > len(lines) / 2
            and len(starts) > 2
            and (len(starts) - 1 >= n_agreeing[1 - 1] or n_agreeing[1] < len(gapped))
        ):
            rows = [
                [line[a:b].strip() for a, b in pairwise(starts)]
                if line in gapped[:1] or "  " in line.strip() or len(row) == len(starts) - 1
                else [line.strip()]
                for line, row in zip(lines, rows, strict=True)
            ]
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()


def find_layout(text: str, separator: str, options: Options, path: str) -> Layout:
    is_single = (
        re.search(rf"(?m)(^|{re.escape(separator)})'[^'\n]*'\r?$", text[:5000])
        and '"' not in text[:5000]
    )
    quote = "'" if is_single and text.lstrip().startswith("'") else '"'
    if not (
        rows := first_rows(
            text, separator, quote, _SNIFFED_ROWS + int(options.header != "auto" and options.header)
        )
    ):
        raise InputError(f"{path} is empty. It needs a header line and rows.")
    width = Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    if max(width, len(rows[0].cells)) > limits.MOST_COLUMNS:
        raise InputError(
            f"{path} has over {limits.MOST_COLUMNS:,} columns. Check its line ends, or use a sparse matrix."
        )
    first = _first_of_table(rows, width, options, path)
    above, rows = rows[:first], rows[first:]
    body = [row.cells for row in rows[1:] if row.cells != rows[0].cells]
    width = max(width, len(rows[0].cells))
    valued = [
        i for i in range(width) if _holds_values([cells[i] for cells in body if i < len(cells)])
    ]
    is_padded = f"{separator} {quote}" in text[: rows[-1].end]
    if not _has_header(rows[0].cells, body, valued, options, path):
        start, names = above[-1] if above else Row([], 0, 0), [f"column_{i}" for i in range(width)]
        return Layout(separator, quote, names, None, valued, start.end, start.number, is_padded)
    header, last = rows[0].cells, rows[0]
    if len(header) == width - 1 and any(cells[-1] for cells in body if len(cells) == width):
        header = ["", *header]  # R leaves out the name of its row names
    names = header = header + [""] * (width - len(header))
    if len(rows) > 2 and _is_second_header(rows[1].cells, valued):
        last, second = rows[1], (rows[1].cells + [""] * width)[:width]
        is_main = len(set(second) - {""}) > len(set(header) - {""})
        names = [
            a or b
            for a, b in zip(*((second, header) if is_main else (header, second)), strict=True)
        ]
        notify(
            path,
            f"rows {rows[0].number} and {last.number} are both read as the header, with the names {listing(names, 5)}. To choose one, give {option('header', last.number)}.",
        )
    elif above and above[-1].n_filled > 1 and above[-1].number == last.number - 1:
        names = [
            name or group
            for name, group in zip(names, above[-1].cells + [""] * width, strict=False)
        ]
    names = [" ".join(name.split()) for name in [names[0].removeprefix("# "), *names[1:]]]
    return Layout(
        separator, quote, _distinct(names, path), header, valued, last.end, last.number, is_padded
    )


def _first_of_table(rows: list[Row], width: int, options: Options, path: str) -> int:
    """A title fills few of its cells, or has too few."""
    if type(options.header) is int and options.header:
        if (numbers := [row.number for row in rows]).count(options.header) == 0:
            raise InputError(f"{path}: header={options.header}, but that row is empty.")
        return numbers.index(options.header)
    usual = sorted(row.n_filled for row in rows)[len(rows) // 2 if len(rows) > 4 else -1]

    def is_title(row: Row) -> bool:
        if len(row.cells) < width:
            return row.n_filled == 1 or len(row.cells) < width - 1 or row.cells[0].startswith("#")
        is_index_header = row.n_filled == 1 and usual == 2 and not row.cells[0]
        is_sparse = row.n_filled <= max(1, (usual - 1) // 2) and row.n_filled < usual
        return (
            is_sparse and not is_index_header and (row.n_filled == 1 or not is_value(row.cells[0]))
        )

    return next((i for i, row in enumerate(rows) if not is_title(row)), 0)


def _holds_values(cells: list[str]) -> bool:
    known = [cell for cell in cells[:40] if not is_missing_word(cell)]
    return bool(known) and sum(map(is_value, known)) >= (0.7 if len(known) > 3 else 0.5) * len(
        known
    )


def _has_header(
    first: list[str], body: list[list[str]], valued: list[int], options: Options, path: str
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
            f"its first row looks like data, so the columns are named by position, from column_0 on. If it is the header, give {option('header', 1)}.",
        )
    return not is_data


def _is_scale(cells: list[str]) -> bool:
    """Years, positions or wavelengths, as names."""
    try:
        steps = [b - a for a, b in pairwise(map(float, cells))]
    except ValueError:  # one column per date
        return (
            len(cells) > 3
            and len(set(map(len, cells))) < 4
            and all(re.search(r"\d[-/.]\d+[-/.]\d", c) for c in cells)
        )
    are_years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)
    is_even = (
        len(set(steps)) == 1
        and steps[0] != 0
        and (are_years or (steps[0] == 1 and cells[0] == "0") or len(cells) > 4)
    )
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
