"""Parquet and Arrow files, which describe their own columns."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from tabgrove.errors import InputError
from tabgrove.runtime.memory import require_memory

PARQUET_SUFFIXES = (".parquet", ".pq")
# pandas' description of the columns is JSON inside the file, and can be wrong in any way.
DAMAGE = (pa.ArrowException, ValueError, LookupError, TypeError, AttributeError, AssertionError)
_TO_MEMORY = "Read it in parts, with scan_table or --stream."


def open_parquet(source: str | pa.NativeFile, buffer_size: int = 0) -> pyarrow.parquet.ParquetFile:
    """Spark's times would wrap around in nanoseconds, which end in the year 2262."""
    return pyarrow.parquet.ParquetFile(
        source, buffer_size=buffer_size, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def read_columnar(content: bytes, kind: str, path: str) -> pd.DataFrame:
    source = pa.BufferReader(content)
    try:
        if content.startswith(b"ARROW1"):
            table = pyarrow.ipc.open_file(source).read_all()
        elif kind == "Arrow":
            table = pyarrow.ipc.open_stream(source).read_all()
        else:
            file = open_parquet(source)
            n_cells = file.metadata.num_rows * file.metadata.num_columns
            require_memory(12 * n_cells, f"{path}, with {n_cells:,} cells,", _TO_MEMORY)
            # A thread that lets go of Python's bytes while the process ends would abort it.
            table = file.read(use_threads=False)
        table.validate(full=True)
        return from_arrow(table)
    except InputError:
        raise
    except (*DAMAGE, OSError) as error:
        raise InputError(
            f"{path} is not a whole {kind} file ({error}). Export it again."
        ) from error


def from_arrow(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    frame = table.to_pandas(date_as_object=False, integer_object_nulls=True, use_threads=False)
    return with_index_as_columns(frame)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    schema = common_schema([table.schema for table in tables])
    return pa.concat_tables(table.cast(schema, safe=False) for table in tables)


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return types that hold the cells of all these parts of one table."""

    def common(fields: Sequence[pa.Field]) -> pa.Field:
        try:
            own = [pa.schema([each]) for each in fields]
            return pa.unify_schemas(own, promote_options="permissive")[0]
        except pa.ArrowException:  # such as numbers in one part and words in another
            return fields[0].with_type(pa.large_string())

    return pa.schema(map(common, zip(*schemas, strict=True)))


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """A stored index is a column, unless it is nameless and numbers the rows."""
    levels = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    for level in reversed(levels):
        if level.name is not None or level.dtype.kind not in "iu":
            name = "index" if level.name is None else level.name
            while level.name is None and name in frame:
                name += "_"
            if name not in frame:
                frame.insert(0, name, level)
    return frame.reset_index(drop=True).rename(columns=str)
