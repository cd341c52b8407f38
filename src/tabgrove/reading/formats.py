"""The formats that describe themselves: Parquet, Arrow, JSON, ARFF and LibSVM."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from tabgrove import limits
from tabgrove.errors import InputError
from tabgrove.reading.delimited import as_text, typed_reading
from tabgrove.reading.options import ReadOptions
from tabgrove.reading.result import Reading
from tabgrove.runtime.memory import require_memory

ARFF = re.compile(rb"(?i)(\s*%[^\n]*\n)*\s*@relation")
LIBSVM = re.compile(
    rb"(\s*#[^\n]*\n)*\s*[-+\d.e]+[ \t]+(qid:\d+[ \t]+)?(\d+:[-+\d.eE]+[ \t]*)+(#|\r?\n|$)"
)
JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_TOKEN = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ARFF_CELL = re.compile(rf"{_TOKEN}|[^,\s{{}}][^,{{}}]*")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_TOKEN}|[^\s{{]+)\s*(.+)")
_TO_MEMORY = "Read it in parts, with scan_table or --stream."


def read_columnar(content: bytes, kind: str, path: str) -> pd.DataFrame:
    source = pa.BufferReader(content)
    try:
        if content.startswith(b"ARROW1"):
            table = pyarrow.ipc.open_file(source).read_all()
        elif kind == "Arrow":
            table = pyarrow.ipc.open_stream(source).read_all()
        else:
            file = pyarrow.parquet.ParquetFile(source)
            n_cells = file.metadata.num_rows * file.metadata.num_columns
            require_memory(12 * n_cells, f"{path}, with {n_cells:,} cells,", _TO_MEMORY)
            table = file.read()
        table.validate(full=True)
        return from_arrow(table)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole {kind} file ({error}). Export it again."
        ) from error


def from_arrow(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    frame = table.to_pandas(date_as_object=False, integer_object_nulls=True, use_threads=False)
    # pandas stores its index too: a named one is a column, and an unnamed one only row numbers.
    is_named = any(name is not None and name not in frame for name in frame.index.names)
    return frame.reset_index(drop=not is_named).rename(columns=str)


def read_json(content: bytes, path: str, options: ReadOptions) -> Reading:
    """One object per line, or one list of objects. A nested key is named as `outer.inner`."""
    columns: dict[str, list[str | None]] = {}
    n_rows = 0
    for n_rows, record in enumerate(_records(content, path), 1):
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
    return typed_reading(arrays, options, path)


def _records(content: bytes, path: str) -> Iterator[Any]:
    text, at, decoder = content.decode(), 0, json.JSONDecoder()
    try:
        while start := re.compile(r"\S").search(text, at):
            value, at = decoder.raw_decode(text, start.start())
            yield from value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct that line.") from error


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            text = (
                json.dumps(value, ensure_ascii=False) if isinstance(value, list) else as_text(value)
            )
            yield prefix + key.strip(), text.encode(errors="replace").decode() or None


def read_arff(content: bytes, path: str, options: ReadOptions) -> Reading:
    """Nominal columns become categories. In sparse rows, an absent cell is 0 or the first level."""
    numbered = enumerate(map(str.strip, content.decode().splitlines()), 1)
    lines = [(number, line) for number, line in numbered if line and line[0] != "%"]
    start = next((i for i, (_, line) in enumerate(lines) if line.lower().startswith("@data")), None)
    declared = [found for _, line in lines[:start] if (found := _ATTRIBUTE.match(line))]
    if start is None or not declared:
        raise InputError(f"{path} lacks @attribute or @data lines. Export the ARFF file again.")
    names = [_unquoted(found[1]) or "?" for found in declared]
    kinds = [found[2] for found in declared]
    levels = [_arff_cells(kind[: kind.rfind("}")]) if kind[0] == "{" else None for kind in kinds]
    defaults, rows = [own[0] if own else "0" for own in levels], []
    require_memory(16.0 * len(lines) * len(names), path, "Give fewer rows.")
    for number, line in lines[start + 1 :]:
        cells = _sparse_arff_row(line, defaults) if line[0] == "{" else _arff_cells(line)
        if len(cells) != len(names):
            raise InputError(
                f"{path}: line {number} does not have a cell for each of the {len(names)} "
                "attributes. Correct it."
            )
        rows.append(cells)
    columns = {
        name: pa.chunked_array([[row[i] for row in rows]], pa.string())
        for i, name in enumerate(names)
    }
    is_word = [
        not kind.lower().startswith(("numeric", "real", "integer", "date")) for kind in kinds
    ]
    words = [name for name, counts in zip(names, is_word, strict=True) if counts]
    options = replace(options, as_text=[*options.as_text, *words], decimal=".")
    typed = typed_reading(columns, options, path)
    nominal = {name: "category" for name, own in zip(names, levels, strict=True) if own}
    return replace(typed, frame=typed.frame.astype(nominal))


def _arff_cells(line: str) -> list[str | None]:
    return [_unquoted(cell) for cell in _ARFF_CELL.findall(line)]


def _sparse_arff_row(line: str, defaults: list[str | None]) -> list[str | None]:
    cells = list(defaults)
    for position, cell in re.findall(rf"(\d+)\s+({_TOKEN}|[^,}}]+)", line):
        if int(position) >= len(cells):
            return []
        cells[int(position)] = _unquoted(cell)
    return cells


def _unquoted(cell: str) -> str | None:
    cell = cell.strip()
    return (
        None if cell == "?" else re.sub(r"\\(.)", r"\1", cell[1:-1]) if cell[0] in "'\"" else cell
    )


def read_libsvm(content: bytes, path: str, options: ReadOptions) -> Reading:
    """The columns are `label`, any `qid`, and `feature_N` by the file's own numbers."""
    from sklearn.datasets import load_svmlight_file

    try:
        matrix, labels, queries = load_svmlight_file(
            io.BytesIO(content), query_id=True, zero_based=True
        )
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not valid LibSVM: {error} Correct that line.") from error
    if (width := matrix.shape[1]) > limits.MOST_COLUMNS:
        raise InputError(
            f"{path} has {width:,} features, over {limits.MOST_COLUMNS:,}. Load it as a sparse "
            "matrix, with scikit-learn."
        )
    if len(queries) not in (0, len(labels)):
        raise InputError(
            f"{path}: only {len(queries)} of {len(labels)} lines have a qid. Give each one."
        )
    require_memory(
        16.0 * len(labels) * width, path, "Load it as a sparse matrix, with scikit-learn."
    )
    names = [f"feature_{i}" for i in range(0 if 0 in matrix.indices else 1, width)]
    features = pd.DataFrame(matrix[:, width - len(names) :].toarray(), columns=names)
    # A later file may never mention the last features.
    absent = [name for name in options.expected if name not in features]
    later = [name for name in absent if re.fullmatch(r"feature_\d+", name)]
    first = {"label": labels.astype(np.int64) if (labels % 1 == 0).all() else labels}
    first |= {"qid": queries} if len(queries) else {}
    parts = pd.DataFrame(first), features, pd.DataFrame(0.0, features.index, later)
    return Reading(pd.concat(parts, axis=1))
