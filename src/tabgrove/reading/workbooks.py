"""Excel and OpenDocument workbooks. A sheet is read as the CSV file that it would be saved as."""

import csv
import io
import re
import zipfile
from dataclasses import replace
from typing import Any

from tabgrove import limits
from tabgrove.errors import InputError, needing
from tabgrove.reading.delimited import as_text, read_delimited
from tabgrove.reading.options import ReadOptions, notify, option
from tabgrove.reading.result import Reading
from tabgrove.reading.unpacking import DAMAGE, check_swelling
from tabgrove.table.cells import level_key
from tabgrove.table.schema import listing

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_BARE_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)

CellRange = tuple[tuple[int, int], tuple[int, int]]  # the first and last cell, by row and column


def read_workbook(content: bytes, path: str, options: ReadOptions) -> Reading:
    with needing("excel", "Reading a workbook"):
        import python_calamine as calamine
    try:
        _check_size(content, path)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        name = _choose_sheet(book, options, path)
        is_ods = b"META-INF/manifest.xml" in content  # whose merged cells calamine does not read
        sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        rows = sheet.to_python(skip_empty_area=False)
        merged = [] if is_ods else sheet.merged_cell_ranges
        if "=" not in options.missing:
            _refuse_bare_formulas(content, book.sheet_names.index(name), path)
    except InputError:
        raise
    except (calamine.CalamineError, *DAMAGE) as error:
        raise InputError(
            f"{path} is damaged, or locked by a password ({error}). Save it again without one."
        ) from error
    _fill_down(rows, merged)
    # Number cells have a decimal point whatever the sheet shows, so text with commas is made alike.
    text, is_comma = io.StringIO(), options.decimal == ","
    csv.writer(text).writerows(
        [
            as_text(c).replace(".", ",") if is_comma and isinstance(c, float) else as_text(c)
            for c in row
        ]
        for row in rows
    )
    is_pasted = all(not any(row[1:]) for row in rows)  # CSV text, all in the first column
    found = "\n".join(as_text(row[0]) for row in rows if row) if is_pasted else text.getvalue()
    options = options if is_pasted else replace(options, separator=",", has_typed_numbers=True)
    return replace(read_delimited(found.encode(), path, options), sheet=name, separator=None)


def _fill_down(rows: list[list[Any]], merged: list[CellRange]) -> None:
    """A cell that is merged down several rows stands for each of them."""
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]


def _refuse_bare_formulas(content: bytes, position: int, path: str) -> None:
    """Only a spreadsheet program computes formulas; libraries write them without a value."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        name = f"xl/worksheets/sheet{position + 1}.xml"
        cells = _BARE_FORMULA.findall(archive.read(name)) if name in archive.namelist() else []
    if cells:
        raise InputError(
            f"{path}: {len(cells):,} formula(s) have never been computed, first in "
            f"{cells[0].decode()}. Open the file in a spreadsheet program and save it, or give "
            f"{option('missing', ['='])} to go without them."
        )


def _choose_sheet(book: Any, options: ReadOptions, path: str) -> str:
    names = book.sheet_names
    if options.sheet is not None:
        by_key = {level_key(name): name for name in names} | {name: name for name in names}
        by_key = {str(number): name for number, name in enumerate(names, 1)} | by_key
        if name := by_key.get(str(options.sheet)) or by_key.get(level_key(str(options.sheet))):
            return str(name)
        raise InputError(f"{path} has no sheet {options.sheet!r}. It has {listing(names)}.")
    visible = [
        each.name
        for each in book.sheets_metadata
        if str(each.visible).endswith(".Visible") and str(each.typ).endswith("WorkSheet")
    ]
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in visible or names)
    sizes = {sheet.name: sheet.height * sheet.width for sheet in sheets}
    filled = [name for name, size in sizes.items() if size]
    if not filled:
        raise InputError(f"{path} is empty. It needs a header line and rows.")
    # A cover or notes may come first.
    chosen = next(name for name in filled if sizes[name] >= max(sizes.values()) / 5)
    if others := [name for name in filled if name != chosen]:
        notify(
            path,
            f"read the sheet {chosen!r}, not {listing(others)}. To choose, give "
            f"{option('sheet', others[0])}.",
        )
    return str(chosen)


def _check_size(content: bytes, path: str) -> None:
    """A sheet is read as a full rectangle, so one far cell could take all memory."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_swelling(path, len(content), sum(entry.file_size for entry in archive.infolist()))
        for name in (
            name for name in archive.namelist() if re.search(r"worksheets/[^/]*\.xml$", name)
        ):
            if cells := _FILLED_CELL.findall(archive.read(name)):
                last = max({letters for letters, _ in cells}, key=lambda x: (len(x), x))
                width = sum(26**place * (letter - 64) for place, letter in enumerate(last[::-1]))
                most = max(limits.ALWAYS_READ_CELLS, limits.MOST_SHEET_EMPTINESS * len(cells))
                most = min(most, limits.MOST_SHEET_CELLS)
                if width * (height := max(int(row) for _, row in cells)) > most:
                    raise InputError(
                        f"{path} has a sheet that spans to {last.decode()}{height}, over "
                        f"{most:,} cells, of which {len(cells):,} are filled. Delete those far "
                        "from the table."
                    )
