"""A folder of Parquet files, as Spark, Hive and Dask write one, or a Delta table."""

import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from tabgrove.errors import InputError, needing
from tabgrove.reading.columnar import PARQUET_SUFFIXES
from tabgrove.reading.options import ReadOptions, notify
from tabgrove.reading.unpacking import is_side_file
from tabgrove.table.cells import level_key

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,14}")
_TO_PLAIN = "Export it as plain Parquet."
_READING = ds.ParquetReadOptions(coerce_int96_timestamp_unit="us")  # see `open_parquet`


def open_folder(path: str, options: ReadOptions) -> tuple[list[ds.Fragment], pa.Schema]:
    """Return the table's files in order, and the columns that they have together."""
    if ((root := Path(path)) / ".hoodie").is_dir() or any(root.glob("metadata/*.metadata.json")):
        raise InputError(f"{path} is a Hudi or Iceberg table, which keeps old rows. {_TO_PLAIN}")
    table = _delta_table(root) if (root / "_delta_log").is_dir() else _plain_table(root, options)
    return sorted(table.get_fragments(), key=_natural_order), table.schema


def _delta_table(root: Path) -> ds.Dataset:
    with needing("delta", "Reading a Delta table"):
        import deltalake
    try:
        inside = fs.SubTreeFileSystem(str(root.resolve()), fs.LocalFileSystem())
        table = deltalake.DeltaTable(root.resolve()).to_pyarrow_dataset(None, inside, _READING)
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise InputError(f"{root} is no readable Delta table ({error}). {_TO_PLAIN}") from error
    if any(file.startswith("/") or ".." in Path(file).parts for file in table.files):
        raise InputError(f"{root} has a log that names files outside that folder. {_TO_PLAIN}")
    return table


def _plain_table(root: Path, options: ReadOptions) -> ds.Dataset:
    files, form = _parquet_files(root), ds.ParquetFileFormat(_READING)
    folders = (Path(file).relative_to(root.resolve()).parent.as_posix() for file in files)
    names = dict.fromkeys(unquote(x) for each in folders for x in re.findall(r"([^/=]+)=", each))

    def table_with(keys: pa.Schema, columns: pa.Schema | None = None) -> ds.Dataset:
        hive = ds.partitioning(keys, flavor="hive")
        return ds.dataset(files, columns or keys, form, None, hive, str(root.resolve()))

    # Arrow would take the key 007 for 7, so all keys are first read as text.
    parts = list(table_with(pa.schema(dict.fromkeys(names, pa.string()))).get_fragments())
    written = [ds.get_partition_keys(part.partition_expression) for part in parts]
    as_text, keys = set(map(level_key, options.as_text)), {}
    for name in names:
        is_whole = all(_WHOLE_NUMBER.fullmatch(each.get(name) or "0") for each in written)
        keys[name] = pa.int64() if is_whole and level_key(name) not in as_text else pa.string()
    columns = pa.unify_schemas([x.physical_schema for x in parts], promote_options="permissive")
    narrowest = min(parts, key=lambda part: len(part.physical_schema))
    if len(columns) - len(narrowest.physical_schema) >= max(2, len(narrowest.physical_schema)):
        raise InputError(f"{narrowest.path} lacks many of the columns in {root}. Give one table.")
    own = [field for field in columns if field.name not in keys]
    return table_with(pa.schema(keys), pa.schema([*own, *pa.schema(keys)], columns.metadata))


def _parquet_files(root: Path) -> list[str]:
    files, others = list[str](), list[str]()
    for file in ds.dataset(str(root.resolve()), pa.schema([]), ignore_prefixes=["."]).files:
        own = Path(file).relative_to(root.resolve())
        if not (is_side_file(own.name) or any(x[0] == "_" and "=" not in x for x in own.parts)):
            with open(file, "rb") as stream:
                is_parquet = stream.read(4) == b"PAR1" or own.suffix in PARQUET_SUFFIXES
            (files if is_parquet else others).append(file)
    if not files:
        raise InputError(f"{root} is a folder without Parquet files. Give a table's file.")
    if others:
        notify(str(root), f"left out {len(others)} file(s), such as {others[0]}: not Parquet.")
    return files


def _natural_order(file: ds.FileFragment) -> list[str | int]:
    """So that part.2 comes before part.10."""
    return [int(x) if x.isdecimal() else x for x in re.split(r"(\d+)", file.path)]
