"""Large files, some rows at a time."""

import os
from collections.abc import Iterator
from itertools import chain

import pandas as pd
import pyarrow as pa

from tabgrove import limits
from tabgrove.errors import InputError
from tabgrove.reading.columnar import DAMAGE, from_arrow, open_parquet
from tabgrove.reading.decoding import utf8_pieces
from tabgrove.reading.delimited import find_body, with_separator
from tabgrove.reading.layout import TextLayout
from tabgrove.reading.options import ReadOptions
from tabgrove.reading.quoting import Dialect
from tabgrove.reading.rows import split_rows
from tabgrove.reading.unpacking import pieces

PART_CELLS = 2_000_000
PART_BYTES = 2**24


def parquet_parts(path: str, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yield the rows of a file, or of a folder's files in order, with any partition keys."""
    try:
        if os.path.isdir(path):
            from tabgrove.reading.folders import open_folder  # its imports are slow

            files, columns = open_folder(path, options)
            size, n_rows = 1 + PART_CELLS // len(columns), 0
            for file in files:
                for batch in file.to_batches(columns, batch_size=size, batch_readahead=0):
                    n_rows += len(batch)
                    yield from_arrow(batch)
            yield from [] if n_rows else [from_arrow(columns.empty_table())]
            return
        with open_parquet(path, buffer_size=2**16) as file:
            batches = file.iter_batches(1 + PART_CELLS // len(file.schema_arrow), use_threads=False)
            yield from map(from_arrow, batches if file.metadata.num_rows else [file.read()])
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"{path} is not a whole Parquet file or folder ({error}). Export it again."
        ) from error


def text_parts(
    path: str, options: ReadOptions
) -> Iterator[tuple[TextLayout, list[pa.ChunkedArray]]]:
    """Yield a delimited file's columns, still as text."""
    stream = (piece for piece, _ in utf8_pieces(pieces(path, PART_BYTES), options.encoding, path))
    content, separator, shown = with_separator(next(stream, b""), options)
    if shown == "spaces":
        raise InputError(
            f"{path} is aligned by spaces, which cannot be read in parts. Save it as CSV, or give "
            "--no-stream."
        )
    layout, start = find_body(content, separator, options, path)
    content, n_rows = content[start:], 0
    for piece in chain(stream, [None]):
        end = len(content) if piece is None else _last_row_end(content, layout.dialect)
        if end or piece is None:
            body = split_rows(
                content[:end], layout, path, options, first_row=n_rows, is_end=piece is None
            )
            if body.next_table is not None:
                raise InputError(
                    f"{path} holds several tables, which cannot be read in parts. Save each by "
                    "itself, or give --no-stream."
                )
            n_rows += len(body.columns[0])
            yield layout, body.columns
        content = content[end:] + (piece or b"")
        if len(content) > 2 * (PART_BYTES + limits.MOST_CELL_BYTES):
            raise InputError(f"{path}: a quote after row {n_rows:,} never closes. Close it.")


def _last_row_end(content: bytes, dialect: Dialect) -> int:
    """Find a line end outside quotes. The last few rows wait, as they may be notes."""
    quote, end = dialect.quote.encode(), max(0, len(content) - min(2**12, PART_BYTES // 4))
    newline = b"\n" if b"\n" in content else b"\r"
    end = content.rfind(newline, 0, end) + 1
    openings = dialect.separator.encode() + quote, newline + quote
    if not quote or not (content.startswith(quote) or any(each in content for each in openings)):
        return end  # any quote is part of a cell, such as 5"
    is_open = dialect.count_quotes(content, 0, end) % 2
    while is_open and end:
        earlier = content.rfind(newline, 0, end - 1) + 1
        is_open, end = is_open ^ dialect.count_quotes(content, earlier, end) % 2, earlier
    return end
