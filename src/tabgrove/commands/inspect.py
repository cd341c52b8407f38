"""How a file was understood, and what a model holds."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.commands.data import Data, blaming
from tabgrove.model.drift import Profile
from tabgrove.model.fitted import Fitted, restore
from tabgrove.storage.modelfile import read_model_file
from tabgrove.table.columns import CategoryColumn, Column, DateColumn, NumberColumn
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.showing import show_cell

_MOST_LEVELS_SHOWN = 4


@dataclass(frozen=True)
class Description:
    about: dict[str, Any]
    columns: list[dict[str, Any]]


def is_model(path: Path) -> bool:
    if path.suffix == ".tabgrove":  # even if it is damaged
        return True
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "arrays.safetensors" in archive.namelist()


def describe_data(data: Data) -> Description:
    found = data.to_fit()
    frame = found if isinstance(found, pd.DataFrame) else found.sample
    about = about_file(frame) | {
        "rows": len(found) if found is frame else found.n_rows,
        "columns": frame.shape[1],
    }
    with blaming(data):
        schema = Schema.learn(as_frame(frame), needs_inputs=False)
        profile = Profile.of(schema.encode(as_frame(frame)))
    return Description({"file": str(data), **about}, describe_columns(schema, profile))


def about_file(frame: pd.DataFrame) -> dict[str, Any]:
    notes = frame.attrs["tabgrove"]
    names = ("format", "sheet", "encoding", "separator", "first row of data")
    return {
        name: repr(notes[name]) if name == "separator" else notes[name]
        for name in names
        if notes.get(name)
    }


def describe_model(path: Path) -> Description:
    state = read_model_file(path)
    model = restore(state, path)
    fitted, defaults = model._fitted, type(model)().get_params()
    about: dict[str, Any] = {"file": str(path), "estimator": state["estimator"]}
    if isinstance(fitted, Fitted):
        task = fitted.task
        about |= {"task": task.kind, "target": fitted.roles.get("target") or task.names}
        about |= (
            {"classes": list(map(str, task.output_names))} if task.kind == "classification" else {}
        )
        about |= {
            "threshold": getattr(model, "threshold_", None),
            "rows": fitted.profile and fitted.profile.n_rows,
        }
        about |= {"held-out score": fitted.score, "cannot be exported": fitted.export_obstacles}
    if hasattr(model, "leaderboard_"):
        about["members"] = model.leaderboard_.query("weight > 0")["weight"].round(3).to_dict()
    settings = {
        k: v
        for k, v in state["settings"].items()
        if k != "replay" and repr(v) != repr(defaults.get(k))
    }
    about |= {
        "settings": settings,
        "resolved": {k: v for k, v in fitted.resolved.items() if isinstance(v, int | float)},
    }
    about["versions"] = state.get("versions")
    columns = describe_columns(fitted.schema, getattr(fitted, "profile", None))
    for line, share in zip(columns, getattr(fitted, "importances", []), strict=False):
        line["importance"] = float(share)
    return Description({name: value for name, value in about.items() if value}, columns)


def describe_columns(schema: Schema, profile: Profile | None) -> list[dict[str, Any]]:
    lines, n_numbers = [], len(schema.layout.number_sources)
    for position, column in enumerate(schema.columns):
        line: dict[str, Any] = {"name": column.name, "kind": column.kind}
        slot = schema.slots.get(position)
        if getattr(column, "is_identifier", False):
            line["kind"] = "identifier"
        if isinstance(column, CategoryColumn):
            line["levels"] = column.levels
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
    """For people."""
    table = pd.DataFrame(
        {
            "column": show_cell(line["name"]),
            "read as": line["kind"],
            "missing": f"{line['missing']:.1%}" if line.get("missing") else "",
            "values": _values(line),
        }
        for line in lines
    )
    has_shares = "importance" in lines[0]
    return (
        table.assign(importance=[f"{line['importance']:.1%}" for line in lines])
        if has_shares
        else table
    )


def _values(line: dict[str, Any]) -> str:
    if levels := line.get("levels"):
        shown = ", ".join(show_cell(level, 20) for level in levels[:_MOST_LEVELS_SHOWN])
        return f"{len(levels):,} level(s): {shown}{', …' * (len(levels) > _MOST_LEVELS_SHOWN)}"
    notations = {",": "decimal comma", ".": "", "dmy": "day first", "mdy": "month first"}
    written = notations.get(line.get("written", "."), line.get("written"))
    words = {"identifier": "left out", "ignore": "left out", "text": "character n-grams"}
    found = " to ".join(map(show_cell, line.get("range", []))) or words.get(line["kind"], "")
    return f"{found} ({written})" if written else found


def _in_own_units(column: Column, value: float) -> Any:
    if isinstance(column, DateColumn):
        moment = np.datetime64(round((column.centre + value * 86_400) / 60), "m")
        return str(moment).replace("T", " ").removesuffix(" 00:00")
    assert isinstance(column, NumberColumn)
    return float(str(np.float32(value))) * column.scale + column.centre
