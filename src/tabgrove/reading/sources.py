"""`scan_table`: a file that is read in parts, so that it need not fit in memory."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabgrove.databases.addresses import shown
from tabgrove.databases.opening import format_of
from tabgrove.errors import InputError, gathered
from tabgrove.reading.asides import find_asides
from tabgrove.reading.codes import notify_of_codes, without_codes
from tabgrove.reading.delimited import named_columns, typed_reading
from tabgrove.reading.files import binary_format, text_format
from tabgrove.reading.options import ReadOptions, option
from tabgrove.reading.parts import parquet_parts, text_parts
from tabgrove.reading.result import Reading
from tabgrove.reading.unpacking import pieces
from tabgrove.table.schema import Schema, find_column, loose_matches

SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 6_000_000


def scan_table(
    path: str | os.PathLike[str], *, drop: Sequence[str] = (), **options: Any
) -> FileTable:
    """A Parquet file or folder, or a delimited file, for `fit` and `predict` to read in parts.

    Parameters
    ----------
    path : path
    drop : list of str
        Columns to leave out.
    **options
        As for `read_table`.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, scan_table
    >>> from tabgrove.datasets import make_loans
    >>> make_loans(1000, random_state=0).to_parquet("loans.parquet")
    >>> model = LinearClassifier().fit(scan_table("loans.parquet"), "outcome")
    >>> model.n_features_in_
    5
    """
    table = FileTable(
        os.fspath(path), ReadOptions(**options), (drop,) if isinstance(drop, str) else tuple(drop)
    )
    if table.format not in ("Parquet", "delimited text"):
        raise InputError(
            f"{shown(table.path)} ({table.format}) cannot be read in parts. Save it as Parquet or "
            "CSV."
        )
    return table


@dataclass(frozen=True, eq=False)
class FileTable:
    """What `scan_table` returns. Nothing is read until it is needed."""

    path: str
    options: ReadOptions
    drop: Sequence[str] = ()

    @cached_property
    def format(self) -> str:
        if (kind := format_of(self.path)) is not None:
            return kind
        if os.path.isdir(self.path):
            return "Parquet"
        if self.path == "-" or not stat.S_ISREG(os.stat(self.path).st_mode):
            return "a stream"
        start = next(pieces(self.path, 2**16), b"")
        return binary_format(start, self.path) or text_format(start.removeprefix(b"\xef\xbb\xbf"))

    @property
    def sample(self) -> pd.DataFrame:
        """Random rows from all over the file."""
        return self.survey.to_pandas()

    @property
    def survey(self) -> Reading:
        """The same rows as `sample`, with how the file was understood."""
        found = self._survey[0]
        for name in self.drop:
            find_column(name, list(found.frame), f"{self.path}: drop")
        return self._after_drop(found)

    @property
    def n_rows(self) -> int:
        return self._survey[1]

    def without(self, names: Sequence[str]) -> FileTable:
        """Leave out more columns, and keep any sample that has been taken."""
        table = replace(self, drop=(*self.drop, *names))
        vars(table).update({k: v for k, v in vars(self).items() if k == "_survey"})
        return table

    def parts(self, schema: Schema | None = None) -> Iterator[pd.DataFrame]:
        """Yield all rows in order, read by the kinds of `schema` and of any sample taken so far."""
        return (part.to_pandas() for part in self.readings(schema))

    def readings(self, schema: Schema | None = None) -> Iterator[Reading]:
        options = self.options if schema is None else self.options.by(schema)
        is_parquet = self.format == "Parquet"
        for part in (
            map(Reading, parquet_parts(self.path, options)) if is_parquet else self._texts(options)
        ):
            yield self._after_drop(without_codes(part, options))

    def _after_drop(self, found: Reading) -> Reading:
        names = loose_matches(self.drop, list(found.frame)).values()
        return replace(found, frame=found.frame.drop(columns=[*self.drop, *names], errors="ignore"))

    def _texts(self, options: ReadOptions) -> Iterator[Reading]:
        names, stream = None, text_parts(self.path, options)
        if is_repeat := "_survey" in vars(self):
            sample = self._survey[0]
            names, kinds = list(sample.frame), sample.frame.dtypes.items()
            words = [k for k, v in kinds if v.kind not in "biufM" and k not in options.expected]
            learned = {**sample.notations, **options.learned}
            options = replace(options, as_text=[*options.as_text, *words], learned=learned)
        while True:
            with gathered() if is_repeat else nullcontext():
                if (found := next(stream, None)) is None:
                    return
            layout, columns = found
            names = names or list(named_columns(columns, layout))
            every = {name or f"column_{i}": columns[i] for i, name in enumerate(layout.names)}
            part = typed_reading(
                {k: every[k] for k in names}, options, self.path, layout.dialect.separator
            )
            options = replace(options, learned={**part.notations, **options.learned})
            yield part

    @cached_property
    def _survey(self) -> tuple[Reading, int]:
        if self.format == "Parquet":
            parts, n_rows = _thinned(
                parquet_parts(self.path, self.options), lambda part, rows: part.iloc[rows]
            )
            # Parts with other levels lose their type when they are joined.
            coded = {
                name: "category" for name, kind in parts[0].dtypes.items() if kind == "category"
            }
            found = Reading(pd.concat(parts, ignore_index=True).astype(coded))
        else:
            layouts = []

            def tables() -> Iterator[pa.Table]:
                for layout, columns in text_parts(self.path, self.options):
                    layouts.append(layout)
                    yield pa.table(columns, [str(i) for i in range(len(columns))])

            parts, n_rows = _thinned(tables(), lambda part, rows: part.take(rows))
            columns = named_columns(pa.concat_tables(parts).columns, layouts[0])
            found = typed_reading(columns, self.options, self.path, layouts[0].dialect.separator)
            if self.options.footer != 0 and (
                asides := find_asides(found.frame).keys() - {"heading"}
            ):
                raise InputError(
                    f"{self.path} has a {min(asides)} among its rows, so it cannot be read "
                    f"in parts. Give --no-stream, or {option('footer', 0)} if all rows are data."
                )
        found = replace(without_codes(found, self.options), format=self.format)
        notify_of_codes(found.frame, self.path)
        return found, n_rows


def _thinned(parts: Iterable[Any], take: Callable[[Any, Any], Any]) -> tuple[list[Any], int]:
    """Sample the rows. Each has the same chance, which halves whenever too many are held."""
    rng, chance, kept, n_rows = np.random.default_rng(0), 1.0, [], 0
    for part in parts:
        n_rows += len(part)
        kept.append(take(part, np.flatnonzero(rng.random(len(part)) < chance)))
        while sum(map(len, kept)) > max(1000, min(SAMPLE_ROWS, _SAMPLE_CELLS // part.shape[1])):
            chance /= 2
            kept = [take(each, np.flatnonzero(rng.random(len(each)) < 0.5)) for each in kept]
    return kept, n_rows
