"""A folder of Parquet files, as Spark, Hive, Dask and Delta Lake write one."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet

from tabgrove.errors import InputError
from tabgrove.reading.columnar import PARQUET_SUFFIXES
from tabgrove.reading.options import ReadOptions, notify
from tabgrove.reading.unpacking import is_side_file
from tabgrove.table.cells import level_key

PartitionKeys = dict[str, str | float | None]

_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,14}")
_TO_PLAIN = "Export it as plain Parquet."


def parquet_files(path: str, options: ReadOptions) -> list[tuple[Path, PartitionKeys]]:
    """List the table's files in order, each with the keys that its path names."""
    if not (root := Path(path)).is_dir():
        return [(root, {})]
    if (root / ".hoodie").is_dir() or any(root.glob("metadata/*.metadata.json")):
        raise InputError(f"{path} is a Hudi or Iceberg table, which keeps old rows. {_TO_PLAIN}")
    files = _current_files(root) if (root / "_delta_log").is_dir() else _listed_files(root)
    if not files:
        raise InputError(f"{path} is a folder without Parquet files. Give a table's file.")
    files.sort(key=_natural_order)
    written = [_written_keys(file) for file in files]
    keys: list[PartitionKeys] = [{} for _ in files]
    for name in dict.fromkeys(name for own in written for name in own):
        texts = [own.get(name) for own in written]
        is_text = level_key(name) in map(level_key, options.as_text)
        is_whole = not is_text and all(map(_WHOLE_NUMBER.fullmatch, filter(None, texts)))
        for own, text in zip(keys, texts, strict=True):
            own[name] = (int(text) if text else float("nan")) if is_whole else text
    return [(root / file, own) for file, own in zip(files, keys, strict=True)]


def _listed_files(root: Path) -> list[Path]:
    files, others = list[Path](), list[Path]()
    for file in (each.relative_to(root) for each in root.rglob("*") if each.is_file()):
        is_hidden = any(part.startswith((".", "_")) and "=" not in part for part in file.parts)
        if not is_hidden and not is_side_file(file.name):
            with (root / file).open("rb") as stream:
                is_parquet = stream.read(4) == b"PAR1" or file.suffix in PARQUET_SUFFIXES
            (files if is_parquet else others).append(file)
    if files and others:
        notify(str(root), f"left out {len(others)} file(s), such as {others[0]}: not Parquet.")
    return files


def _natural_order(file: Path) -> list[str | int]:
    """So that part.2 comes before part.10."""
    return [int(x) if x.isdecimal() else x for x in re.split(r"(\d+)", file.as_posix())]


def _written_keys(file: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in file.parts[:-1] if "=" in part)
    return {unquote(name): None if text == _NO_KEY else unquote(text) for name, text in pairs}


def _current_files(root: Path) -> list[Path]:
    """Replay a Delta table's log, as the files of its earlier versions stay in the folder."""
    files: set[str] = set()
    try:
        for action in _delta_actions(root / "_delta_log"):
            added, about = action.get("add"), action.get("metaData") or {}
            mapping = dict(about.get("configuration") or {}).get("delta.columnMapping.mode", "none")
            if (added or {}).get("deletionVector") or action.get("sidecar") or mapping != "none":
                raise ValueError("deletion vectors, sidecars and mapped columns are not read")
            if added:
                files.add(added["path"])
            elif action.get("remove"):
                files.discard(action["remove"]["path"])
        found = [Path(unquote(file)) for file in files]
        if any(file.is_absolute() or ".." in file.parts or ":" in file.parts[0] for file in found):
            raise ValueError("it names files outside the folder")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{root} is a Delta table whose log cannot be followed ({error}). {_TO_PLAIN}"
        ) from error
    return found


def _delta_actions(log: Path) -> Iterator[dict[str, Any]]:
    checkpoints = sorted(log.glob("[0-9]*.checkpoint*.parquet"))
    version = int(checkpoints[-1].name[:20]) if checkpoints else -1
    for part in (each for each in checkpoints if int(each.name[:20]) == version):
        table = pyarrow.parquet.read_table(part)
        yield from table.select(
            {"add", "metaData", "sidecar"} & set(table.column_names)
        ).to_pylist()
    commits = [each for each in sorted(log.glob("[0-9]*.json")) if each.stem.isdecimal()]
    later = [each for each in commits if int(each.stem) > version]
    for wanted, commit in enumerate(later, version + 1):
        if int(commit.stem) != wanted:
            raise ValueError(f"version {wanted} is absent")
        yield from map(json.loads, filter(bytes.strip, commit.read_bytes().splitlines()))
