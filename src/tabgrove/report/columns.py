"""Describing how each column of a table was read."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.model.drift import Profile
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.columns import Column, NumberColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.schema import Schema
from tabgrove.table.showing import show_cell
from tabgrove.table.text import TextColumn
from tabgrove.table.vectors import VectorColumn

_MOST_LEVELS_SHOWN = 4


def describe_columns(schema: Schema, profile: Profile | None) -> list[dict[str, Any]]:
    lines, n_numbers = [], len(schema.layout.number_sources)
    for position, column in enumerate(schema.columns):
        line: dict[str, Any] = {"name": column.name, "kind": column.kind}
        slot = schema.slots.get(position)
        if getattr(column, "is_identifier", False):
            line["kind"] = "identifier"
        if isinstance(column, CategoryColumn):
            line["levels"] = column.levels
        if isinstance(column, VectorColumn):
            line["written"] = f"lists of {column.width}"
        if isinstance(column, TextColumn) and column.meaning is not None:
            line["encoder"] = asdict(column.meaning.encoder)
        if written := getattr(column, "decimal", None) or getattr(column, "text_format", None):
            line["written"] = written
        if profile is not None and slot is not None:
            line["missing"] = float(profile.gaps[slot + n_numbers * (column.kind == "category")])
            if column.kind in ("number", "date") and not np.isnan(profile.lows[slot]):
                line["range"] = [
                    _in_own_units(column, float(end[slot])) for end in (profile.lows, profile.highs)
                ]
        lines.append(line)
    return lines


def columns_table(lines: list[dict[str, Any]]) -> pd.DataFrame:
    """Turn the lines of `describe_columns` into a table for people."""
    table = pd.DataFrame(
        {
            "column": show_cell(line["name"]),
            "read as": line["kind"],
            "missing": f"{line['missing']:.1%}" if line.get("missing") else "",
            "values": _values(line),
        }
        for line in lines
    )
    if "importance" in lines[0]:
        table["importance"] = [f"{line['importance']:.1%}" for line in lines]
    return table


def _values(line: dict[str, Any]) -> str:
    if levels := line.get("levels"):
        shown = ", ".join(show_cell(level, 20) for level in levels[:_MOST_LEVELS_SHOWN])
        return f"{len(levels):,} level(s): {shown}{', …' * (len(levels) > _MOST_LEVELS_SHOWN)}"
    notations = {",": "decimal comma", ".": "", ".,": "decimal point or comma"}
    notations |= {"dmy": "day first", "mdy": "month first"}
    written = notations.get(line.get("written", "."), line.get("written"))
    words = {"identifier": "left out", "ignore": "left out", "text": "words and character n-grams"}
    words["category"] = "no level that three rows share"
    words["vector"] = "numbers"
    if "encoder" in line:
        written = f"and {line['encoder']['name']}"
    found = " to ".join(map(show_cell, line.get("range", []))) or words.get(line["kind"], "")
    return f"{found} ({written})" if written else found


def _in_own_units(column: Column, value: float) -> Any:
    if isinstance(column, DateColumn):
        moment = np.datetime64(round((column.centre + value * 86_400) / 60), "m")
        return str(moment).replace("T", " ").removesuffix(" 00:00")
    assert isinstance(column, NumberColumn)
    return float(str(np.float32(value))) * column.scale + column.centre
