"""The `inspect` command: how a file was understood, or what a model holds."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabgrove.commands.data import Data, blaming
from tabgrove.commands.related import ADVICE, Proposals
from tabgrove.databases.opening import opened
from tabgrove.estimator.internals import family_of, fitted_of
from tabgrove.estimator.loading import estimator_from
from tabgrove.estimator.supervised import Estimator
from tabgrove.fitting.keys import possible_keys, without_keys
from tabgrove.model.drift import Profile
from tabgrove.report.columns import describe_columns
from tabgrove.storage.modelfile import read_model_file
from tabgrove.table.schema import Schema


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
    about = {} if data.home is None else _about_database(data)
    if "tables" in about:
        return Description({"file": str(data)} | about, [])
    reading, source = data.to_fit()
    frame = reading.inputs()
    size = {"rows": frame.n_rows if source is None else source.n_rows, "columns": frame.n_columns}
    with blaming(data):
        schema = Schema.learn(frame, is_for_model=False)
        keys = possible_keys(schema, frame, None, size["rows"], ())
        schema = without_keys(schema, [key for key in keys if key.says_who])
        profile = Profile.of(table := schema.encode(frame))
        columns = describe_columns(schema, profile and profile.with_whole_ranges(table))
    return Description({"file": str(data), **reading.about(), **size, **about}, columns)


def _about_database(data: Data) -> dict[str, Any]:
    """Propose related tables for the one that is named. If none is, list them all."""
    with opened(data.source) as database:
        names, table = database.table_names(), data.options.table
        if table is not None or data.options.query or len(names) == 1:
            flags = table and Proposals(database).for_table(database.find(str(table)) or "")
            return {"proposed": flags, "check": ADVICE} if flags else {}
        sizes = {name: database.count_rows(name) for name in names}
        proposed = {f"for --table {name}": Proposals(database).for_table(name) for name in names}
        found = {title: flags for title, flags in proposed.items() if flags}
        advice = {"check": ADVICE} if found else {}
        return {"format": database.format, "tables": sizes, **found, **advice}


def describe_model(path: Path) -> Description:
    model = estimator_from(state := read_model_file(path), path)
    fitted, defaults = fitted_of(model), type(model)().get_params()
    about: dict[str, Any] = {"file": str(path), "estimator": state["estimator"]}
    resolved = fitted.resolved
    if isinstance(model, Estimator):
        task, resolved = fitted.task, family_of(model).attributes(fitted)
        about |= {
            "task": task.kind,
            "target": fitted.roles.get("target") or task.names,
            "classes": task.kind == "classification" and list(map(str, task.output_names)),
            "threshold": getattr(model, "threshold_", None),
            "rows": fitted.profile and fitted.profile.n_rows,
            "held-out score": fitted.score,
            "held out by": fitted.time_column or fitted.group_column,
            "related tables": fitted.relations and [link.name for link in fitted.relations.links],
            "cannot be exported": fitted.export_obstacles,
        }
    if hasattr(model, "leaderboard_"):
        about["members"] = model.leaderboard_.query("weight > 0")["weight"].round(3).to_dict()
        about["searched columns"] = resolved["searched_columns"]
    changed = {k: v for k, v in state["settings"].items() if repr(v) != repr(defaults.get(k))}
    about["settings"] = {name: value for name, value in changed.items() if name != "replay"}
    about["resolved"] = {k: v for k, v in resolved.items() if isinstance(v, int | float)}
    about["versions"] = state.get("versions")
    columns = describe_columns(fitted.schema, getattr(fitted, "profile", None))
    for line, share in zip(columns, getattr(fitted, "importances", []), strict=False):
        line["importance"] = float(share)
    return Description({name: value for name, value in about.items() if value}, columns)
