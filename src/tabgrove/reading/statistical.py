"""The files of Stata, SPSS, SAS and R. Values that have labels become those."""

import io
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from tabgrove.arrays import Array
from tabgrove.errors import InputError, MissingExtraError, needing
from tabgrove.reading.columnar import with_index_as_columns
from tabgrove.reading.options import ReadOptions
from tabgrove.table.cells import level_key, to_level

_SAS_START = b"\0" * 12 + b"\xc2\xea\x81\x60"
# By each format's name: how its files start, and the library's function for them.
FORMATS = {
    "Stata": (re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01"), "read_dta"),
    "SPSS": (re.compile(rb"\$FL[23]@"), "read_sav"),
    "SPSS portable": (re.compile(rb"(?s).{40}ASCII SPSS PORT FILE"), "read_por"),
    "SAS": (re.compile(_SAS_START), "read_sas7bdat"),
    "SAS transport": (re.compile(rb"HEADER RECORD\*{7}LIB"), "read_xport"),
    "R": (re.compile(rb"X\n\0\0\0[\x02\x03]"), "read_rds"),
    "R workspace": (re.compile(rb"RD[XA][23]\n[XA]\n"), "read_rda"),
}

Labels = Mapping[str, Mapping[Any, str]]  # by column, and then by value


def read_statistical(content: bytes, kind: str, path: str, options: ReadOptions) -> pd.DataFrame:
    read = _read_r if kind.startswith("R") else _read_with_readstat
    try:
        frame, labels = read(content, FORMATS[kind][1], f"Reading the {kind} file {path}")
    except (MissingExtraError, MemoryError):
        raise
    except Exception as error:  # neither library has a class for all that a damaged file causes
        raise InputError(f"{path} is no whole {kind} table ({error}). Save it again.") from error
    as_text, expected = (set(map(level_key, x)) for x in (options.as_text, options.expected))
    for name, own in labels.items():
        # An age whose only label is that of 99 stays a number, also in a later file of one row.
        cells, key = frame[name], level_key(name)
        if key in as_text or (key not in expected and _are_mostly_labelled(cells, own)):
            frame[name] = _named(cells, own)
    return frame


def _are_mostly_labelled(cells: pd.Series, labels: Mapping[Any, str]) -> bool:
    return 2 * len(labels.keys() & set(cells)) > cells.nunique()


def _named(cells: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    return cells.map(lambda cell: labels.get(cell) or to_level(cell)).astype("category")


def _read_with_readstat(content: bytes, function: str, purpose: str) -> tuple[pd.DataFrame, Labels]:
    with needing("statistics", purpose):
        import pyreadstat
    frame, about = getattr(pyreadstat, function)(io.BytesIO(content), dates_as_pandas_datetime=True)
    return frame, about.variable_value_labels


def _read_r(content: bytes, function: str, purpose: str) -> tuple[pd.DataFrame, Labels]:
    with needing("statistics", purpose):
        import rdata

    def moments(seconds: Any, about: Mapping[str, Any]) -> pd.DatetimeIndex:
        zone = str(about.get("tzone", [""])[0]) or "UTC"
        return pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)

    def labelled(values: Array, about: Mapping[str, Any]) -> pd.Categorical | Array:
        cells, labels = pd.Series(values), {v: k for k, v in about["labels"].to_series().items()}
        return _named(cells, labels).array if _are_mostly_labelled(cells, labels) else values

    classes = dict(rdata.conversion.DEFAULT_CLASS_MAP, haven_labelled=labelled)
    classes |= dict.fromkeys(["tbl_df", "spec_tbl_df", "data.table"], classes["data.frame"])
    classes |= {"Date": lambda days, _: pd.to_datetime(days, unit="D"), "POSIXct": moments}
    found = getattr(rdata, function)(
        io.BytesIO(content), constructor_dict=classes, default_encoding="utf-8"
    )
    objects = found.values() if isinstance(found, dict) else [found]
    if len(frames := [each for each in objects if isinstance(each, pd.DataFrame)]) != 1:
        raise ValueError(f"it holds {len(frames)} data frames, and saveRDS writes one")
    return with_index_as_columns(frames[0]), {}
