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
from tabgrove.reading.unpacking import check_swelling
from tabgrove.table.cells import level_key
from tabgrove.table.schema import listing

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)(\d+)"[^>]*(?<!/)>')


def read_workbook(content: bytes, path: str, options: ReadOptions) -> Reading:
    with needing("excel", "Reading a workbook"):
        import python_calamine as calamine
    try:
        _check_size(content, path)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        name = _choose_sheet(book, options, path)
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except (calamine.CalamineError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(
            f"{path} is damaged, or locked by a password ({error}). Save it again without one."
        ) from error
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
    options = options if is_pasted else replace(options, separator=",")
    return replace(read_delimited(found.encode(), path, options), sheet=name, separator=None)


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
    sizes = {
        name: (s := book.get_sheet_by_name(name)).height * s.width for name in visible or names
    }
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
                if width * (height := max(int(row) for _, row in cells)) > limits.MOST_SHEET_CELLS:
                    raise InputError(
                        f"{path} has a sheet that spans to {last.decode()}{height}, over "
                        f"{limits.MOST_SHEET_CELLS:,} cells. Delete the cells far from the table."
                    )
