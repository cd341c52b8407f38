"""The body of a delimited file as columns of text, without the rows that are no data."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tabgrove import limits
from tabgrove.arrays import Array
from tabgrove.errors import InputError
from tabgrove.reading.asides import TOTAL_LABEL, TOTAL_WORD
from tabgrove.reading.layout import TextLayout
from tabgrove.reading.options import ReadOptions, notify, option
from tabgrove.reading.quoting import Dialect
from tabgrove.reading.separators import RULE
from tabgrove.reading.typing import is_value
from tabgrove.table.cells import is_missing_word

_MOST_NOTES, _MOST_GAPS = 100, 1000
_SEARCHED_COLUMNS, _MOST_LAST_EMPTY = 8, 3
# Files joined end to end each bring a byte order mark, which also hides the quote after it.
_AROUND_A_NAME = ' \t"\N{ZERO WIDTH NO-BREAK SPACE}'


@dataclass(frozen=True)
class DataRows:
    columns: list[pa.ChunkedArray]  # an empty cell is null
    next_table: int | None  # the row of the body, from 0, at which another table starts


def split_rows(
    content: bytes,
    layout: TextLayout,
    path: str,
    options: ReadOptions,
    *,
    first_row: int = 0,
    is_end: bool = True,
) -> DataRows:
    """`first_row` counts the body's rows before this content."""
    return _Rows(content, layout, path, first_row + layout.skipped).tidied(options, is_end=is_end)


class _Rows:
    def __init__(self, content: bytes, layout: TextLayout, path: str, n_above: int) -> None:
        self.layout, self.path, self.n_above, self.width = layout, path, n_above, len(layout.names)
        self.ragged: dict[int, list[str]] = {}  # by row
        self._read: dict[int, list[str]] = {}
        self.content, self.table = content, self._parse(content)
        self.columns: list[pa.ChunkedArray] = self.table.columns
        self.n_filled = np.zeros(len(self.table), np.int32)
        for number, column in enumerate(self.columns):
            if number < 2:
                self.n_filled += pc.match_substring_regex(column, r"\S").fill_null(False).to_numpy()
            else:
                self.n_filled += column.is_valid().to_numpy() if column.null_count else 1
        self.kept: Array = self.n_filled > 0
        for row in {0, len(self.kept) - 1} if len(self.kept) else ():
            self.kept[row] &= bool("".join(self._cells(row)).strip("-=_:+ "))  # a ruled line

    def tidied(self, options: ReadOptions, *, is_end: bool) -> DataRows:
        same, reordered = self._find_headers()
        self._drop_repeated_headers(same)
        if (next_table := self._find_next_table()) is not None:
            self.kept[next_table:] = False
        if reordered and self.kept[reordered[0]]:
            raise InputError(
                f"{self.path}: row {self.n_above + reordered[0] + 1} has the header's names in "
                "another order, so the cells below it would land in the wrong columns. Put all "
                "the rows' columns in one order."
            )
        ends_here = is_end or next_table is not None
        if ends_here and options.footer is None:
            self._drop_tail()
        elif ends_here and options.footer:
            self.kept[np.flatnonzero(self.kept)[-options.footer :]] = False
        self._check_ragged()
        if options.keeps_every_row and not self.n_filled.all():
            self._restore_empty_rows(is_end=ends_here)
        table = self.table if self.kept.all() else self.table.filter(self.kept)
        return DataRows(list(table.columns), next_table)

    def _restore_empty_rows(self, *, is_end: bool) -> None:
        """A row of empty cells is data. A blank line is none, unless there is only one column."""
        lines = io.StringIO(self.layout.dialect.plain(self.content).decode(), newline="")
        widths = np.zeros(len(self.kept), int)
        with suppress(csv.Error):  # a huge cell
            for row, cells in zip(
                range(len(widths)), self.layout.dialect.reader(lines), strict=False
            ):
                widths[row] = len(cells)
        is_empty = (self.n_filled == 0) & (widths >= min(2, self.width))
        end = np.flatnonzero(self.kept).max(initial=-1) + 1 if is_end else len(widths)
        is_empty[:end] |= (self.n_filled[:end] == 0) & (self.width == 1)
        if self.n_filled[end:].any() or is_empty[end:].sum() > _MOST_LAST_EMPTY:  # a sheet's margin
            is_empty[end:] = False
        self.kept |= is_empty

    def _parse(self, content: bytes) -> pa.Table:
        dialect, names = self.layout.dialect, [str(position) for position in range(self.width)]
        if not content.strip():
            return pa.table({name: pa.array([], pa.string()) for name in names})
        content = dialect.plain(content)

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            self.ragged[row.number - 1] = _cells_of(row.text, dialect)
            return "skip"

        # On threads, Arrow does not know a ragged row's number, and can hang or abort at an error.
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=2 * limits.MOST_CELL_BYTES, column_names=names
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quote or False,
            ignore_empty_lines=False,
            newlines_in_values=bool(dialect.quote) and dialect.quote.encode() in content,
            invalid_row_handler=on_ragged,
        )
        texts = pyarrow.csv.ConvertOptions(
            null_values=[""],
            strings_can_be_null=True,
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
        )
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(content), reading, parsing, texts)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{self.path} cannot be read as CSV: a quote never closes, or a cell has over "
                f"{limits.MOST_CELL_BYTES // 2**20} MB ({str(error)[:100]}). Check its quotes, "
                f"or give {option('quote', 'none')}."
            ) from error
        self._check_cells(table, content)
        if not self.ragged:
            return table
        padded = [
            [cell or None for cell in cells[: self.width]] + [None] * (self.width - len(cells))
            for cells in self.ragged.values()
        ]
        extra = pa.table(
            [pa.array(column, pa.string()) for column in zip(*padded, strict=True)], names
        )
        is_ragged = np.zeros(len(table) + len(extra), bool)
        is_ragged[list(self.ragged)] = True
        return pa.concat_tables([table, extra]).take(
            np.argsort(np.argsort(is_ragged, kind="stable"))
        )

    def _check_cells(self, table: pa.Table, content: bytes) -> None:
        """A quote left open would swallow the rest of the file unnoticed."""
        n_rows, dialect = len(table) + len(self.ragged), self.layout.dialect
        last = self.ragged.get(n_rows - 1) or [
            table.columns[-1][-1].as_py() or "" if len(table) else ""
        ]
        if "\n" in last[-1].strip() and not content[-99:].rstrip().endswith(dialect.quote.encode()):
            raise InputError(
                f"{self.path}: row {self.n_above + n_rows} opens a quote that never closes. Close "
                f"it, or give {option('quote', 'none')}."
            )
        if not dialect.is_well_quoted(content):
            fault = (
                f"in row {self.n_above + dialect.first_broken_row(content) + 1}, a cell goes on "
                "after its closing quote. Double the quotes within a cell, or give "
                f"{option('quote', 'none')}."
            )
            if any(pc.any(pc.match_substring(each, "\n")).as_py() for each in table.columns):
                raise InputError(f"{self.path}: rows would be joined, as {fault}")
            notify(self.path, f"some quotes are dropped, as {fault}")
        if len(content) <= limits.MOST_CELL_BYTES:
            return
        for name, column in zip(self.layout.names, table.columns, strict=True):
            most = limits.MOST_CELL_BYTES
            if column.nbytes > most and (pc.max(pc.binary_length(column)).as_py() or 0) > most:
                raise InputError(
                    f"{self.path}: a cell of column {name!r} has over "
                    f"{limits.MOST_CELL_BYTES // 2**20} MB. Shorten it."
                )

    def _cells(self, row: int) -> list[str]:
        if row not in self._read:
            cells = self.ragged.get(row) or [each[row].as_py() or "" for each in self.columns]
            self._read[row] = [cell.strip() for cell in cells]
        return self._read[row]

    def _values(self, cells: list[str]) -> list[str]:
        """What the row has in the columns of numbers and dates."""
        return [
            cells[i] for i in self.layout.valued if i < len(cells) and not is_missing_word(cells[i])
        ]

    def _is_note(self, row: int) -> bool:
        cells = self._cells(row)
        filled, is_short = [cell for cell in cells if cell], len(cells) < self.width
        if not filled or any(map(is_value, self._values(cells))):
            return not filled
        stands_out = (
            is_short
            or (row > 0 and not self.kept[row - 1])
            or self._values(cells)
            or re.search(r"^[*#]|[:\uff1a]|\S \S+ \S", filled[0])
        )
        is_sparse = len(filled) <= max(1, self.width // 3) < self.width
        return (is_short or is_sparse) and bool(stands_out)

    def _find_headers(self) -> tuple[list[int], list[int]]:
        """Find the rows that repeat the header's names in their order, and in another."""
        if (header := self.layout.header) is None or self.width < 2:
            return [], []
        # In a table of words alone, the same words in another case or order may well be data.
        is_loose = any(
            i < len(header) and header[i] and not is_value(header[i]) for i in self.layout.valued
        )

        def as_names(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
            bare = pc.utf8_trim(cells, _AROUND_A_NAME)
            return pc.utf8_lower(bare) if is_loose else bare

        names, rows = as_names(pa.array(header)), np.arange(len(self.table))
        for at in islice((i for i, name in enumerate(header) if name), _SEARCHED_COLUMNS):
            cells = self.columns[at].take(rows) if len(rows) < len(self.table) else self.columns[at]
            rows = rows[pc.is_in(as_names(cells), names).to_numpy(zero_copy_only=False)]
        found = {row: as_names(pa.array(self._cells(row))) for row in rows.tolist()}
        same = [row for row, cells in found.items() if cells == names]
        others = [row for row, cells in found.items() if is_loose and cells != names]
        return same, [row for row in others if found[row].sort() == names.sort()]

    def _drop_repeated_headers(self, rows: list[int]) -> None:
        """Pages, or stacked tables with the same columns, each perhaps under a title."""
        for start, row in pairwise([0, *rows]):
            self.kept[row] = False
            self._drop_tail(start, row)
        if rows:
            notify(
                self.path,
                f"the header comes again in row {self.n_above + rows[0] + 1}, so the "
                f"{len(rows) + 1} tables are read as one.",
            )

    def _find_next_table(self) -> int | None:
        """After a blank row: names in place of numbers, or another width, and more rows below."""
        rows = np.flatnonzero(self.kept)
        for start in np.flatnonzero(np.diff(rows) > 1)[:_MOST_GAPS] + 1:
            below_titles = [row for row in rows[start : start + 3] if self.n_filled[row] > 1]
            if below_titles and self._heads_a_table(below_titles[0]):
                return int(rows[start])
        return None

    def _heads_a_table(self, row: int) -> bool:
        if not self.kept[row + 1 : row + 2].any():
            return False
        cells, below = self._cells(row), self._cells(row + 1)
        are_names = not any(map(is_value, cells)) and any(map(is_value, below))
        is_unlike = bool(self._values(cells)) or len(cells) != self.width
        return are_names and is_unlike and len(below) == len(cells)

    def _drop_tail(self, start: int = 0, stop: int | None = None) -> None:
        """Of one of several tables, whose notice covers it, or else of all."""
        dropped, rows = [], start + np.flatnonzero(self.kept[start:stop])
        for row in rows[: -_MOST_NOTES - 1 : -1] if len(rows) > _MOST_NOTES else rows[:0:-1]:
            if not (self._is_note(row) or self._is_total(row)):
                break
            self.kept[row] = False
            dropped.append(row)
        if dropped and stop is None:
            text = " ".join(self._cells(dropped[-1])).strip()[:40]
            notify(
                self.path,
                f"left out {len(dropped)} row(s) of totals or notes below the data, from row "
                f"{self.n_above + dropped[-1] + 1} on: {text!r}. To keep them, give "
                f"{option('footer', 0)}.",
            )

    def _is_total(self, row: int) -> bool:
        """Its one word says so. Other totals are found by arithmetic, once cells are typed."""
        cells = self._cells(row)[: self.width]
        words = list(islice((i for i, cell in enumerate(cells) if cell and not is_value(cell)), 2))
        if len(words) != 1 or not any(map(is_value, self._values(cells))):
            return False
        label, column = cells[words[0]], self.columns[words[0]]
        if words[0] in self.layout.valued and TOTAL_WORD.search(label):
            return True
        return bool(
            TOTAL_LABEL.fullmatch(label) and pc.sum(pc.equal(column, column[row])).as_py() <= 3
        )

    def _check_ragged(self) -> None:
        short, comments, separator = [], [], self.layout.dialect.separator
        for row, cells in self.ragged.items():
            if not self.kept[row] or (
                len(cells) > self.width and not "".join(cells[self.width :]).strip()
            ):
                continue
            if cells[0].startswith("#") or RULE.fullmatch("".join(cells)):
                self.kept[row] = False
                comments += [row] * (cells[0].startswith("#") and len(cells) > 1)
            elif self.width / 2 < len(cells) < self.width:
                short.append(row)
            else:
                raise InputError(
                    f"{self.path}: row {self.n_above + row + 1} has {len(cells)} cell(s), but the "
                    f"table has {self.width} columns: {separator.join(cells)[:80]!r}. "
                    f"Correct the row, quote any cell that holds {separator!r}, or "
                    f"give {option('separator', ';')}, {option('header', 2)} or "
                    f"{option('footer', 1)} if those were misjudged."
                )
        if comments:
            notify(
                self.path,
                f"{len(comments):,} row(s) that start with # are skipped as comments, first row "
                f"{self.n_above + comments[0] + 1}. To read them, give each {self.width} cells.",
            )
        if short and any(self.layout.names[len(self.ragged[short[0]]) :]):
            notify(
                self.path,
                f"{len(short):,} row(s) end early, first row {self.n_above + short[0] + 1}. Their "
                "last cells are read as missing.",
            )


def _cells_of(text: str, dialect: Dialect) -> list[str]:
    try:
        lines = io.StringIO(text, newline="")
        return next(replace(dialect, is_escaped=False).reader(lines), [""])
    except csv.Error:  # a huge cell
        return [text[:1000]]
