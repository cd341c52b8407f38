"""ARFF, as Weka reads it."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from tabgrove.errors import InputError
from tabgrove.reading.delimited import typed_reading
from tabgrove.reading.options import ReadOptions, notify
from tabgrove.reading.result import Reading
from tabgrove.runtime.memory import require_memory
from tabgrove.table.zones import as_dates

ARFF = re.compile(rb"(?i)(\s*+%[^\n]*\n)*\s*@relation")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# Blanks part cells as commas do, and % starts a comment anywhere.
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}}]|[^\x00- ,{{}}%]+")
_LOOSE_TOKEN = re.compile(rf"{_QUOTED}|[{{}}]|[^,\s{{}}][^,{{}}]*")  # other tools quote less
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_FIELDS = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "H": "%H",
    "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "EEEE": "%A", "E": "%a", "D": "%j",
    "Z": "%z", "X": "%z", "z": "%Z", "y": "%Y",
}  # fmt: skip
_WEIGHT = "row_weight"


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str  # "nominal", or as the file has it
    details: list[str | None]  # the levels, or a date's pattern

    @property
    def default(self) -> str | None:
        """What an absent cell of a sparse row holds."""
        return self.details[0] if self.kind == "nominal" and self.details else "0"


def read_arff(content: bytes, path: str, options: ReadOptions) -> Reading:
    """Nominal columns become categories, and any weights of the rows a column of their own."""
    numbered = enumerate(re.split(r"\r\n|\r|\n", content.decode()), 1)
    lines = [
        (number, text) for number, line in numbered if (text := line.strip(" \t"))[:1] not in "%"
    ]
    start = next((i for i, (_, line) in enumerate(lines) if line.lower().startswith("@data")), None)
    attributes = [
        _attribute(line, f"{path}: line {number}")
        for number, line in lines[:start]
        if line.lower().startswith("@attribute")
    ]
    if start is None or not attributes:
        raise InputError(f"{path} lacks @attribute or @data lines. Export the ARFF file again.")
    if len(set(names := [each.name for each in attributes])) < len(names):
        raise InputError(f"{path} declares an attribute twice. Rename one.")
    require_memory(16.0 * len(lines) * len(names), path, "Give fewer rows.")
    defaults = [each.default for each in attributes]
    rows = [_row(line, defaults, f"{path}: line {number}") for number, line in lines[start + 1 :]]
    columns = {name: [row[i] for row in rows] for i, name in enumerate(names)}
    if any(row[-1] != "1" for row in rows):
        columns[_WEIGHT] = [row[-1] for row in rows]
        notify(path, f"its rows' weights are the column {_WEIGHT!r}. Give --weight {_WEIGHT}.")
    words = [each.name for each in attributes if each.kind in ("nominal", "string")]
    options = replace(options, as_text=[*options.as_text, *words], decimal=".")
    arrays = {name: pa.chunked_array([cells], pa.string()) for name, cells in columns.items()}
    found = typed_reading(arrays, options, path)
    frame = found.frame
    for each in attributes:
        if each.kind == "nominal":
            frame[each.name] = frame[each.name].astype("category")
        elif each.kind == "date" and each.details and each.name not in options.as_text:
            form = _strptime_format(each.details[0] or "")
            frame[each.name] = _dates(columns[each.name], form, f"{path}: {each.name!r}")
    return found


def _attribute(line: str, place: str) -> _Attribute:
    tokens = _tokens(line)
    kind = "nominal" if tokens[2:3] == ["{"] else "".join(tokens[2:3]).lower()
    if not kind.startswith(("nominal", "numeric", "real", "integer", "string", "date")):
        raise InputError(f"{place} has no type that a flat table can hold. Remove the attribute.")
    details = [_unquoted(token) for token in tokens[3:] if token != "}"]
    return _Attribute(_unquoted(tokens[1]) or "?", kind, details)


def _row(line: str, defaults: list[str | None], place: str) -> list[str | None]:
    """Return a cell for each attribute, and then the row's weight."""
    for pattern in (_TOKEN, _LOOSE_TOKEN):
        tokens, weight = _tokens(line, pattern), "1"
        if len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}"):
            tokens, weight = tokens[:-3], tokens[-2]
        if tokens[:1] == ["{"] and tokens[-1] == "}":
            cells = _sparse_cells(tokens[1:-1], defaults)
        else:
            cells = list(map(_unquoted, tokens))
        if len(cells) == len(defaults):
            return [*cells, weight]
    raise InputError(
        f"{place} does not have a cell for each of the {len(defaults)} attributes. Correct it."
    )


def _sparse_cells(tokens: list[str], defaults: list[str | None]) -> list[str | None]:
    positions, cells = tokens[::2], list(defaults)
    if len(tokens) % 2 or not all(x.isdecimal() and float(x) < len(cells) for x in positions):
        return []
    for position, token in zip(positions, tokens[1::2], strict=True):
        cells[int(position)] = _unquoted(token)
    return cells


def _tokens(line: str, pattern: re.Pattern[str] = _TOKEN) -> list[str]:
    return [token.strip(" \t") for token in pattern.findall(line) if token[0] != "%"]


def _unquoted(token: str) -> str | None:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return None if token == "?" else token
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])


def _strptime_format(pattern: str) -> str:
    """Translate a pattern of Java's SimpleDateFormat."""

    def field(found: re.Match[str]) -> str:
        if found[1] is not None:
            return found[1] or "'"
        return _JAVA_FIELDS.get(found[0]) or _JAVA_FIELDS.get(found[2], found[0])

    return re.sub(r"'([^']*)'|([A-Za-z])\2*", field, pattern.replace("%", "%%"))


def _dates(cells: list[str | None], form: str, label: str) -> pd.Series:
    try:
        moments = [datetime.strptime(cell, form) for cell in cells if cell is not None]
    except (ValueError, re.error) as error:
        raise InputError(
            f"{label} has a date that does not fit its pattern ({str(error)[:80]}). Correct it."
        ) from error
    is_known = np.array([cell is not None for cell in cells], bool)
    return as_dates(moments, np.where(is_known, np.cumsum(is_known) - 1, -1))
