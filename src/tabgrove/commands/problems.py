"""A file and some flags as something to learn: its inputs, its target and its task."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from tabgrove.commands.data import Data, Roles, blaming, column_named, labelled
from tabgrove.commands.replacing import model_of, unused_beside
from tabgrove.errors import InputError
from tabgrove.estimator import registry
from tabgrove.estimator.internals import adopt, fitted_of
from tabgrove.estimator.loading import estimator_for
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.fitting.rows import RowArguments
from tabgrove.reading.result import Reading
from tabgrove.reading.sources import FileTable
from tabgrove.reading.targets import has_target
from tabgrove.related.given import Related
from tabgrove.report.results import Subject
from tabgrove.settings import check_names, check_settings
from tabgrove.table.cells import is_missing_word, to_number
from tabgrove.table.inference import all_readable, are_numbers

TASKS = dict.fromkeys(["classification", "binary", "multiclass", "multilabel"], "classification")
TASKS |= {"regression": "regression", "ranking": "ranking"}
_MOST_NUMBERED_CLASSES = 10
_OF_REGRESSION = ("loss", "quantile", "exposure_column", "series_column", "horizon")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


@dataclass(frozen=True)
class Question:
    """What `fit`, `tune` and `compare` are all told."""

    data: Data
    roles: Roles
    task: str | None = None
    drop: Sequence[str] = ()
    time: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    exposure: str | None = None
    series: Sequence[str] = ()
    increasing: Sequence[str] = ()
    decreasing: Sequence[str] = ()

    def column_settings(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Return the settings that flags name columns for, spelled as the frame spells those."""
        rising, falling, series = (
            [column_named(frame, name, f"--{flag}") for name in getattr(self, flag)]
            for flag in ("increasing", "decreasing", "series")
        )
        if both := [name for name in rising if name in falling]:
            raise InputError(f"{both[0]!r} is both --increasing and --decreasing. Choose one.")
        directions = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
        if directions and "monotonic_cst" in self.settings:
            raise InputError("Give --increasing and --decreasing, or monotonic_cst, but not both.")
        if series and self.time is None:
            raise InputError("--series describes rows over time. Add --time.")
        found = {
            "time_column": self.time and column_named(frame, self.time, "--time"),
            "exposure_column": self.exposure and column_named(frame, self.exposure, "--exposure"),
            "series_column": series,
            "monotonic_cst": directions,
        }
        return {name: value for name, value in found.items() if value}


@dataclass(frozen=True)
class Problem:
    """A question, with its file read and its task settled."""

    data: Data
    roles: Roles  # as the file spells them
    task: str
    reason: str
    reading: Reading  # the rows that have a target, or a sample of them
    inputs: list[str]
    source: FileTable | None  # where the rows are too many for memory
    settings: dict[str, Any]

    @classmethod
    def read(cls, question: Question, *, may_stream: bool) -> Self:
        settings, kinds = dict(question.settings), question.settings.get("column_kinds")
        kinds = dict(kinds) if isinstance(kinds, Mapping) else {}
        words = [k for k, v in kinds.items() if isinstance(k, str) and v not in ("number", "date")]
        data = question.data.with_options(as_text=[*question.data.options.as_text, *words])
        is_joined = bool(data.related or settings.get("horizon"))
        if is_joined and data.stream:
            raise InputError("Related tables need the main table in memory. Leave out --stream.")
        may_stream &= not is_joined
        reading, source = data.to_fit() if may_stream else (data.whole(), None)
        frame = reading.frame
        with blaming(data):
            roles = question.roles.found_in(frame)
            if reading.format == "LibSVM" and "qid" in frame and roles.qid is None:
                ranks = question.task in (None, "ranking")
                roles = replace(roles, qid="qid") if ranks else replace(roles, group="qid")
            dropped = [column_named(frame, name, "--drop") for name in question.drop]
            settings |= (named := question.column_settings(frame))
            ordering = {named.get("time_column"), *named.get("series_column", [])}
            ordering |= {key for x in data.related.values() if x.via is None for key in x.on}
            if unread := [name for name in dropped if name in ordering]:  # needed, but no inputs
                dropped = [name for name in dropped if name not in unread]
                settings["column_kinds"] = kinds | dict.fromkeys(unread, "ignore")
            frame = (
                frame[has_target(frame, roles.target)] if source else labelled(frame, roles, data)
            )
            if not (inputs := [name for name in frame if name not in {*roles.names(), *dropped}]):
                raise InputError("no column is left to learn from. Drop fewer.")
            task, reason = _choose_task(question.task, roles, frame, settings)
        if source is not None:
            source = source.without([name for name in dropped if name not in roles.names()])
        return cls(
            data, roles, task, reason, replace(reading, frame=frame), inputs, source, settings
        )

    @property
    def n_rows(self) -> int:
        return len(self.reading.frame) if self.source is None else self.source.n_rows

    @property
    def related(self) -> Mapping[str, Related] | None:
        return self.data.related or None

    def with_inputs(self, X: Any) -> Self:
        """Return it with any further columns that a model has joined to its inputs."""
        added = (
            [name for name in X if name not in self.inputs] if isinstance(X, pd.DataFrame) else []
        )
        frame = pd.concat([self.reading.frame, X[added]], axis=1) if added else self.reading.frame
        return replace(self, reading=replace(self.reading, frame=frame), inputs=self.inputs + added)

    def describe(self) -> str:
        return (
            f"Task: {self.task} ({self.reason}). {self.n_rows:,} rows, {len(self.inputs)} input "
            "columns."
        )

    def subject(self) -> Subject:
        facts = "; ".join(f"{name} {value}" for name, value in self.reading.about().items())
        name = f"{', '.join(self.roles.target)} in {Path(str(self.data)).name}"
        words = f"The task is {self.task} ({self.reason}). About the file: {facts}."
        return Subject(
            name, self.reading.frame[self.inputs], self.n_rows, words, list(self.reading.frame)
        )

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that `fit` takes for these rows."""
        roles, frame = self.roles, self.reading.frame
        named = {"sample_weight": roles.weight, "groups": roles.group, "qid": roles.qid}
        named = {argument: name for argument, name in named.items() if name}
        if self.source is not None:
            return {"X": self.source, "y": roles.target, **named}
        X = self.reading.inputs(without=set(frame) - set(self.inputs))
        vectors = {key: frame[name] for key, name in named.items()}
        return {"X": X, "y": roles.y(frame), "related": self.related} | vectors

    def row_arguments(self) -> RowArguments:
        named = self.arguments().get
        return RowArguments(
            named("X"), named("y"), named("sample_weight"), named("qid"), named("groups")
        )

    def save(self, model: AnyEstimator, out: Path, *, overwrite: bool = False) -> Path:
        """Save a model with the roles of the columns, so that `evaluate` needs no flags.

        Return where it went: beside `out`, if another file has come there during the fit.
        """
        if not (overwrite or model_of(self.roles.target).may_replace(out)):
            out = unused_beside(out, "new")
        saved = clone(model)
        fitted = replace(fitted_of(model), roles=asdict(self.roles))
        if fitted.relations is not None and self.data.home and (table := self.data.options.table):
            links = [replace(x, table=str(table)) if x.step else x for x in fitted.relations.links]
            fitted = replace(fitted, relations=replace(fitted.relations, links=links))
        adopt(saved, fitted)
        saved.save(out)
        return out

    def estimator(self, family: str | None, preset: str | None = None) -> AnyEstimator:
        """Make an estimator of that family. Without one it is the blend, or NODE for ranking."""
        family = family or (
            registry.RANKING_FAMILY if self.task == "ranking" else registry.DEFAULT_FAMILY
        )
        try:
            check_names(kind := estimator_for(family, self.task), self.settings, "--set")
            model = kind.from_preset(preset, **self.settings) if preset else kind(**self.settings)
        except InputError as error:
            if family != "auto" or self.task == "ranking":
                raise
            raise InputError(
                f"{error} For one family's settings or presets, add --model."
            ) from error
        check_settings(model)
        return model


def parse_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """Read each NAME=VALUE, where the value is a Python or JSON literal, or else plain text."""
    settings = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, such as n_bags=1; got {assignment!r}.")
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            value = _WORDS.get(text.lower(), text)
        settings[name.replace("-", "_")] = value
    return settings


def parse_threshold(text: str | None) -> object:
    """Read a literal, or pairs such as alert_rate=0.03 with commas between them."""
    if text is None:
        return None
    if "=" in text:
        return parse_settings(text.split(","))
    return parse_settings([f"threshold={text}"])["threshold"]


def _choose_task(
    asked: str | None, roles: Roles, frame: pd.DataFrame, settings: Mapping[str, Any]
) -> tuple[str, str]:
    """Return the task, and the reason for it."""
    if asked is not None and asked not in TASKS:
        raise InputError(f"--task must be one of {', '.join(TASKS)}; got {asked!r}.")
    task = TASKS.get(asked or "")
    if task is not None and (task == "ranking") != (roles.qid is not None):
        raise InputError("--task ranking and --qid go together. Give both or neither.")
    if roles.qid is not None:
        return "ranking", f"queries in {roles.qid!r}"
    if task is not None:
        return task, "as asked"
    if implying := [name for name in _OF_REGRESSION if settings.get(name) is not None]:
        return "regression", f"implied by {implying[0]}"
    task, reason = _infer_task(frame[roles.target])
    return task, f"inferred: {reason}; --task overrides"


def _infer_task(targets: pd.DataFrame) -> tuple[str, str]:
    cells = pd.unique(targets.to_numpy(object).ravel()).tolist()
    if not are_numbers(cells) or all(map(is_missing_word, cells)):
        words = [cell for cell in cells if not all_readable([cell], to_number)]
        if len(cells) > 20 and (0 < len(words) < len(cells) / 10 or len(cells) > len(targets) / 2):
            raise InputError(
                f"the target has {len(cells):,} different values, such as {(words or cells)[0]!r}, "
                "which is no plain number. Correct such cells for regression, or give "
                "--task classification."
            )
        return "classification", f"{len(cells)} labels"
    values = np.array([to_number(cell) for cell in cells])
    if targets.shape[1] > 1:
        is_labels = set(values) <= {0, 1}
        return (
            ("classification", "several labels") if is_labels else ("regression", "several numbers")
        )
    if (values == values.round()).all() and len(values) <= _MOST_NUMBERED_CLASSES:
        return "classification", f"{len(values)} different whole numbers"
    return "regression", f"{len(values):,} different numbers"
