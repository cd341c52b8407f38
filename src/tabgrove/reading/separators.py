"""What parts the cells of a text file, and its first rows when they are split so."""

import csv
import io
import re
from collections import Counter
from itertools import islice, pairwise
from typing import NamedTuple

from tabgrove.reading.quoting import Dialect
from tabgrove.reading.typing import is_value

SEPARATORS, SPACES = ",;|\t", " "
SNIFFED_ROWS = 200
RULE = re.compile(r"([:+|\s]*[-=_]){6,}[:+|\s]*")  # a line drawn under a header
_NO_SEPARATOR = "\x1f"
_LAST_LINES, _MANY_CELLS = 4, 2000


class Row(NamedTuple):
    cells: list[str]  # stripped
    end: int  # in characters
    number: int  # from 1, blank ones counted

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


def first_rows(text: str, dialect: Dialect, most: int = SNIFFED_ROWS) -> list[Row]:
    """Those that are neither blank nor ruled lines."""
    lines, rows = io.StringIO(text, newline=""), []
    try:
        for number, cells in enumerate(islice(dialect.reader(lines), most), 1):
            if (joined := "".join(cells)).strip() and not RULE.fullmatch(joined):
                rows.append(Row([cell.strip() for cell in cells], lines.tell(), number))
    except csv.Error:  # a huge cell; the rows so far will do
        pass
    return rows


def usual_width(rows: list[Row]) -> int:
    """Later rows count twice, as titles come first."""
    widths = [len(row.cells) for row in rows + rows[len(rows) // 2 :] if len(row.cells) > 1]
    return Counter(widths).most_common(1)[0][0] if widths else 1


def find_separator(text: str) -> str:
    lines = text.splitlines(keepends=True)[:SNIFFED_ROWS]
    head, last = "".join(lines), [line for line in lines if line.strip()][-_LAST_LINES:]
    rows = first_rows(text, Dialect(separator := _detected(lines)))
    agreement = _agreement(rows)
    ends_otherwise = bool(rows) and len(rows[-1].cells) != usual_width(rows)
    if (agreement < 0.5 or ends_otherwise) and len(lines) > len(last):  # most may be notes
        below = first_rows(text, Dialect(other := _detected(last)))
        has_header = any(
            len(row.cells) == len(below[-1].cells) and not any(map(is_value, row.cells))
            for row in below
        )
        if _agreement(below[-3:]) == 1 and has_header and any(map(is_value, below[-1].cells)):
            return other
    if separator == "\t" and 2 * sum(any(map(_is_aligned, row.cells)) for row in rows) > len(rows):
        agreement = 0  # the tabs only stand among the spaces
    is_spaced = agreement < 1 and _is_spaced(head, max(agreement, 0.8), usual_width(rows))
    return SPACES if is_spaced else separator


def _detected(lines: list[str]) -> str:
    import clevercsv  # it is slow to import, and a service that only predicts never needs it

    text = "".join(lines).replace("\0", "")
    present = [mark for mark in SEPARATORS if mark in text]
    if len(present) == 1 and all(line.count(present[0]) > _MANY_CELLS for line in lines):
        return present[0]  # of thousands of columns, on which the detector is slow
    dialect = clevercsv.Detector().detect(text, delimiters=list(SEPARATORS))
    return str((dialect and dialect.delimiter) or _NO_SEPARATOR)


def spaces_to_commas(text: str) -> str:
    """Cells are parted by blanks; or, where that gives ragged rows, by the gaps that all share."""
    lines = [line.expandtabs() for line in text.splitlines() if not RULE.fullmatch(line)]
    rows = [[a or b for a, b in re.findall(r'"([^"]*)"|(\S+)', line)] for line in lines]
    if len({len(row) for row in rows if row}) > 1 and len(cuts := _column_starts(lines)) > 1:
        spans = list(pairwise([0, *cuts[1:], None]))
        rows = [
            [line[a:b].strip() for a, b in spans] if "  " in line.rstrip() else [line.strip()]
            for line in lines
        ]
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()


def _is_aligned(cell: str) -> bool:
    """Tell whether it holds several numbers with gaps between them."""
    return "  " in cell and 2 * sum(map(is_value, words := cell.split()[:20])) > len(words)


def _agreement(rows: list[Row]) -> float:
    width = usual_width(rows)
    return sum(len(row.cells) == width > 1 for row in rows) / max(1, len(rows))


def _is_spaced(text: str, agreement_to_beat: float, width_to_beat: int) -> bool:
    """A single column of names has spaces too, but no numbers or gaps, and one word on top."""
    rows = first_rows(spaces_to_commas(text), Dialect(","))
    width = usual_width(rows)
    if _agreement(rows) <= agreement_to_beat or width <= width_to_beat:
        return False
    has_one_name = width == 2 and len(rows[0].cells) == 1
    return not has_one_name and ("  " in text or any(map(is_value, rows[-1].cells)))


def _column_starts(lines: list[str]) -> list[int]:
    """Where text follows a gap in every line. None if the lines are not aligned."""
    gapped = [line for line in lines[:1000] if "  " in line.strip()]
    cells = [list(re.finditer(r"\S+( \S+)*", line)) for line in gapped]
    used = {i for found in cells for cell in found for i in range(*cell.span())}
    starts = sorted(i for i in used if i - 1 not in used)
    is_aligned = 2 * len(gapped) > len(lines[:1000]) and len(starts) >= max(map(len, cells))
    return starts if is_aligned else []
