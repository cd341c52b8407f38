"""JSON: an object per row, or any of the shapes in which pandas writes a table."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from tabgrove import limits
from tabgrove.errors import InputError
from tabgrove.reading.delimited import as_text, typed_reading
from tabgrove.reading.options import ReadOptions, notify
from tabgrove.reading.result import Reading

JSON = re.compile(rb'\s*((\[\s*)?\{\s*"|\[\s*\[\s*[-\d"nft])')
_FILLED = re.compile(r"\S")


def read_json(content: bytes, path: str, options: ReadOptions) -> Reading:
    """A nested key is named as `outer.inner`."""
    columns: dict[str, list[str | None]] = {}
    n_rows = 0
    for n_rows, record in enumerate(_records(content, path, options), 1):
        if not isinstance(record, dict):
            raise InputError(f"{path}: record {n_rows} is not an object. Write one per row.")
        for name, cell in _flattened(record, ""):
            cells = columns.setdefault(name, [])
            cells += [None] * (n_rows - 1 - len(cells)) + [cell] * (len(cells) < n_rows)
        if len(columns) > limits.MOST_COLUMNS or len(columns) * n_rows > 50 * len(content) + 10**6:
            raise InputError(
                f"{path} has {len(columns):,} different keys by record {n_rows}. Give all records "
                "the same ones."
            )
    arrays = {
        k: pa.chunked_array([v + [None] * (n_rows - len(v))], pa.string())
        for k, v in columns.items()
    }
    return typed_reading(arrays, replace(options, has_typed_numbers=True), path)


def _records(content: bytes, path: str, options: ReadOptions) -> Iterable[Any]:
    """Lines of objects are decoded one at a time, as all at once would take far more memory."""
    values = _values(content, path)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0], dict):
        return _rows_of_object(first[0], path, options)
    every = (row for x in chain(first, values) for row in (x if isinstance(x, list) else [x]))
    if first and isinstance(first[0], dict):
        return every
    if _are_all(rows := list(every), list):
        return _named(rows, [f"column_{i}" for i in range(len(rows[0]))], path)
    return rows


def _values(content: bytes, path: str) -> Iterator[Any]:
    text, at, decoder = content.decode(), 0, json.JSONDecoder()
    try:
        while start := _FILLED.search(text, at):
            value, at = decoder.raw_decode(text, start.start())
            yield value
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct that line.") from error


def _rows_of_object(whole: dict[str, Any], path: str, options: ReadOptions) -> list[Any]:
    """A file of one object holds either a whole table or one row."""
    parts, expected = list(whole.values()), set(options.expected)
    if all(isinstance(whole.get(key), list) for key in ("columns", "data")):
        return _named(whole["data"], list(map(str, whole["columns"])), path)
    tables = [key for key, part in whole.items() if _are_all(part, dict)]
    if len(tables) == 1 and not expected & set(whole):
        if others := [key for key in whole if key not in (*tables, "schema")]:
            notify(path, f"the rows under {tables[0]!r} are read, and {others[0]!r} is left out.")
        rows = whole[tables[0]]
        if "schema" in whole and all(type(row.get("index")) is int for row in rows):
            return [{key: row[key] for key in row if key != "index"} for row in rows]
        return list(rows)
    if _are_all(parts, list):
        if len(set(map(len, parts))) > 1:
            raise InputError(f"{path}: its lists differ in length. Give each a cell per row.")
        return [dict(zip(whole, cells, strict=True)) for cells in zip(*parts, strict=True)]
    is_grid = _are_all(parts, dict) and all(part.keys() == parts[0].keys() for part in parts)
    if not is_grid or not parts[0] or expected & {name for name, _ in _flattened(whole, "")}:
        return [whole]
    are_numbered = [all(key.lstrip("-").isdecimal() for key in keys) for keys in (whole, parts[0])]
    if are_numbered == [True, False] or expected & set(parts[0]):
        return parts
    rows = [{name: part[key] for name, part in whole.items()} for key in parts[0]]
    if are_numbered[1]:
        return rows
    notify(
        path,
        f"its outer keys, such as {next(iter(whole))!r}, are read as columns, and its inner ones "
        "as the rows' 'index'. If that is wrong, write it with orient='records'.",
    )
    return [{"index": key} | row for key, row in zip(parts[0], rows, strict=True)]


def _are_all(parts: object, kind: type) -> bool:
    return isinstance(parts, list) and bool(parts) and all(isinstance(x, kind) for x in parts)


def _named(rows: list[Any], names: list[str], path: str) -> list[dict[str, Any]]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise InputError(f"{path}: row {number} does not have {len(names)} cells. Correct it.")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            text = (
                json.dumps(value, ensure_ascii=False) if isinstance(value, list) else as_text(value)
            )
            yield prefix + key.strip(), text.encode(errors="replace").decode() or None
