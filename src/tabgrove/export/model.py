"""A whole model: its columns, its bags, and its task's predictions."""

import json
import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tabgrove.errors import InputError
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Graph, Value
from tabgrove.losses.links import Link
from tabgrove.model.bags import Model
from tabgrove.model.fitted import Fitted
from tabgrove.storage.atomic import write_atomically
from tabgrove.targets.tasks import Classification, Regression

_OUTPUTS = ("prediction", "probabilities")

Outputs = dict[str, tuple[Value, list[int]]]


def write_onnx(
    fitted: Fitted[Model],
    raw_outputs: Callable[[Model, RowValues], Value],
    path: str | os.PathLike[str],
) -> None:
    """Write the model as a file. `raw_outputs` adds one bag to the graph."""
    if obstacles := fitted.export_obstacles:
        raise InputError(
            f"ONNX cannot hold {' or '.join(obstacles)}. Fit without that, or use `save`."
        )
    names = _input_names(fitted.schema.names)
    graph, task = Graph(names), fitted.task
    rows = seen = RowValues.read(graph, fitted.schema, names)
    if task.exposure is not None:
        is_hidden = np.r_[rows.layout.number_sources == task.exposure, False]
        seen = replace(rows, numbers=rows.numbers.unless(is_hidden, 1))
    bags = [raw_outputs(bag, seen).to(np.float64) for bag in fitted.bags]
    raw = sum(bags[1:], bags[0]) / (len(bags) * fitted.temperature)
    raw = raw if task.shifts is None else raw + task.shifts
    if isinstance(task, Classification):
        outputs = _classified(raw, task)
    else:
        assert isinstance(task, Regression)
        values = _regressed(raw, task)
        if task.exposure is not None:
            values = values * rows.numbers.take([fitted.schema.slots[task.exposure]]).to(np.float64)
        is_single = task.n_outputs == 1 and not task.has_several_quantiles
        outputs = {"prediction": (values.take(0), []) if is_single else (values, [task.n_outputs])}
    model = graph.to_model(outputs, {"outputs": json.dumps(task.output_names, default=str)})
    try:
        content = model.SerializeToString()
    except Exception as error:  # protobuf's class for this depends on its build
        raise InputError(
            f"The model exceeds the 2 GB of an ONNX file ({error}). Use fewer trees or bags."
        ) from error
    with write_atomically(path) as file:
        file.write(content)


def _input_names(columns: list[str]) -> list[str]:
    taken, names = {*columns, *_OUTPUTS, ""}, list(columns)
    for position, name in enumerate(columns):
        if name in (*_OUTPUTS, ""):
            while name in taken:
                name += "_input"
            taken.add(name)
            names[position] = name
    return names


def _regressed(raw: Value, task: Regression) -> Value:
    raw = raw if task.ceilings is None else raw.at_most(task.highest_raw)
    values = (raw("Exp") if task.has_log_link else raw) * task.scale + task.centre
    return values.sorted(task.n_outputs, 1, falling=False) if task.has_several_quantiles else values


def _classified(raw: Value, task: Classification) -> Outputs:
    n_classes = len(task.classes)
    if task.loss.link is Link.SOFTMAX:
        chances = raw("Softmax", axis=1)
    else:
        odds_against = (raw * (-1 if task.multilabel else np.array([1, -1]))).clip(-700, 700)("Exp")
        chances = (odds_against + 1)("Reciprocal")
    probabilities = chances, [n_classes]
    if task.multilabel:
        says_yes = chances >= task.thresholds if task.thresholds else chances > 0.5
        return {"prediction": (says_yes.to(np.int64), [n_classes]), "probabilities": probabilities}
    if task.thresholds is not None and task.positive is not None:
        is_positive = np.arange(n_classes) == task.positive
        boost = (chances >= task.thresholds[0]).to(np.float64) * 4 - 2
        chances = chances + boost * is_positive
    are_numbers = task.classes.dtype.kind in "biuf"
    labels = task.classes if are_numbers else task.classes.astype(str).astype(object)
    chosen = chances("ArgMax", axis=1, keepdims=0, dtype=np.int64)
    return {"prediction": (chosen.look_up(labels), []), "probabilities": probabilities}
