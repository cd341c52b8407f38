"""Tasks: how the user's targets become training targets, and raw outputs become predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, softmax

from tabgrove import limits
from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError
from tabgrove.runtime.memory import require_memory
from tabgrove.storage.state import State, checked, checked_number, require
from tabgrove.table.cells import is_missing, to_level
from tabgrove.table.columns import read_numbers
from tabgrove.table.frames import as_cells, raw_column, to_pandas
from tabgrove.table.schema import listing
from tabgrove.targets import metrics
from tabgrove.targets.samples import Sample

_POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": None}  # of the losses with a log link
_USUAL_DELTA = 0.5
_LARGEST_LOGARITHM = 700  # of a float
_BYTES_PER_CHANCE = 20  # the least that a fit holds for each row and class
ROBUST_LOSSES = ("absolute_error", "quantile", "huber")
WILD = 20  # typical deviations of a target, for those losses


@dataclass(frozen=True)
class Targets:
    """The user's y as a matrix, and the names that came with it."""

    values: Array  # [rows, columns]
    names: list[str] | None

    @classmethod
    def read(cls, y: Any, n_rows: int, owner: str, argument: str = "y") -> Targets:
        if y is None:
            raise InputError(f"{owner} requires y to be passed, but the target y is None.")
        y = to_pandas(y.toarray() if sparse.issparse(y) else y)
        labels = y.columns if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
        values = np.asarray(y)
        if values.dtype.kind == "U" and isinstance(y, list | tuple):
            values = np.array(y, object)  # or NumPy would turn NaN into "nan"
        if values.ndim not in (1, 2) or len(values) != n_rows or 0 in values.shape[1:]:
            raise InputError(
                f"{argument} must have one entry for each of the {n_rows} rows; "
                f"got shape {values.shape}."
            )
        named = all(isinstance(label, str) for label in labels)
        return cls(
            values if values.ndim == 2 else values[:, None],
            list(map(str, labels)) if named else None,
        )

    def label(self, column: int) -> str:
        return f"The target {self.names[column]!r}" if self.names else "The target y"

    def ordered_like(self, names: list[str] | None, n_columns: int) -> Targets:
        if self.values.shape[1] != n_columns:
            raise InputError(f"The target has {self.values.shape[1]} column(s), not {n_columns}.")
        if not names or not self.names or sorted(names) != sorted(self.names):
            return self
        return Targets(self.values[:, [self.names.index(name) for name in names]], names)

    def numbers(self) -> Floats:
        numbers = np.empty(self.values.shape)
        for column, values in enumerate(self.values.T):
            label = self.label(column)
            numbers[:, column] = read_numbers(raw_column(values, label), label)
            if len(bad := np.flatnonzero(~np.isfinite(numbers[:, column]))):
                raise InputError(
                    f"{label} is missing (NaN) or infinity in {len(bad)} row(s), first in row "
                    f"{bad[0]}. Drop those rows."
                )
        return numbers


class Task(ABC):
    """What is predicted. A family sees only encoded targets, `loss` and `n_outputs`."""

    kind: ClassVar[str]
    names: list[str] | None  # of the target's columns
    loss: str
    baseline: Floats  # the best constant prediction
    exposure: int | None = None  # the column that predictions are proportional to
    shifts: list[float] | None  # of the raw outputs, so that the training total is met

    @property
    def n_outputs(self) -> int:
        return len(self.baseline)

    @property
    def has_log_link(self) -> bool:
        """Whether a prediction is the exponential of its raw output."""
        return False

    @property
    def output_names(self) -> list[Any]:
        """The name of each column of the predictions."""
        if len(self.baseline) == 1:
            return ["prediction"]
        return self.names or list(range(len(self.baseline)))

    @abstractmethod
    def encode(self, targets: Targets) -> Array:
        """Return class numbers [rows], or floats [rows, outputs]."""

    @abstractmethod
    def respond(self, raw: Floats) -> Floats:
        """Turn raw outputs into probabilities or values, [rows, outputs], in float64."""

    @abstractmethod
    def error(self, predictions: Floats, sample: Sample) -> float:
        """Return the weighted loss in the user's units. Lower is better."""

    def strata(self, y: Array) -> Ints | None:
        """Number the groups of rows that every fold should share evenly, if there are any."""
        return None

    def unshifted(self) -> Self:
        """Return the task for raw outputs that have their shifts already."""
        return replace(self, shifts=None)  # type: ignore[type-var]

    def to_state(self) -> State:
        return {"kind": self.kind, **vars(self)}

    @staticmethod
    def from_state(state: State) -> Task:
        kinds = {each.kind: each for each in (Classification, Regression, Ranking)}
        task = kinds[state["kind"]](**{name: state[name] for name in state if name != "kind"})
        require(len(checked(task.baseline, np.float64, None)), "it has no target")
        require(all(type(name) is str for name in task.names or []), "a target's name is no text")
        require(task.exposure is None or type(task.exposure) is int, "the exposure is no column")
        task.check()
        return task

    @abstractmethod
    def check(self) -> None:
        """Raise ValueError if the fields, as a model file gave them, do not fit together."""


@dataclass(frozen=True)
class Classification(Task):
    classes: Array
    baseline: Floats
    names: list[str] | None
    loss: str  # "logistic" for two classes and for labels, else "softmax"
    multilabel: bool
    positive: int | None = None  # the class that `thresholds` is about
    thresholds: list[float] | None = None  # one, or one per label
    asked: str | None = None  # the settings that those two came from
    shifts: list[float] | None = None
    kind: ClassVar[str] = "classification"

    @classmethod
    def learn(cls, targets: Targets, weight: Floats) -> Classification:
        if targets.values.shape[1] > 1:
            shares = np.average(_indicators(targets), axis=0, weights=weight)
            return cls(np.arange(len(shares)), shares, targets.names, "logistic", True)
        classes, y = _classes(targets)
        if len(classes) > limits.MOST_CLASSES:
            raise InputError(
                f"{targets.label(0)} has {len(classes):,} classes, over {limits.MOST_CLASSES:,}. "
                "Use a regressor, or merge the rare ones."
            )
        require_memory(
            _BYTES_PER_CHANCE * len(y) * (len(classes) - 2),
            f"{targets.label(0)}, with {len(classes):,} classes in {len(y):,} rows,",
            "Merge the rare classes, or give fewer rows.",
        )
        shares = np.bincount(y, weight) / weight.sum()
        if np.count_nonzero(shares) < 2:
            raise InputError(
                f"{targets.label(0)} has only one class with any weight, "
                f"{classes.tolist()[np.argmax(shares)]!r}. A classifier needs at least two."
            )
        loss = "logistic" if len(classes) == 2 else "softmax"
        return cls(classes, shares, targets.names, loss, False)

    @property
    def n_outputs(self) -> int:
        return 1 if self._is_binary else len(self.classes)

    @property
    def output_names(self) -> list[Any]:
        return super().output_names if self.multilabel else list(self.classes.tolist())

    @property
    def classes_for_scorers(self) -> Array:
        """Two labels get a row each, or scikit-learn would take 0 and 1 for two classes."""
        is_pair = self.multilabel and len(self.classes) == 2
        return np.tile(self.classes, (2, 1)) if is_pair else self.classes

    @property
    def _is_binary(self) -> bool:
        return len(self.classes) == 2 and not self.multilabel

    def encode(self, targets: Targets) -> Array:
        targets = targets.ordered_like(self.names, len(self.classes) if self.multilabel else 1)
        if self.multilabel:
            return _indicators(targets)
        found, index = _classes(targets)
        known = list(enumerate(self.classes.tolist()))
        numbers = {to_level(label): i for i, label in known} | {label: i for i, label in known}
        codes = [numbers.get(label, numbers.get(to_level(label))) for label in found.tolist()]
        if None in codes:
            raise InputError(
                f"{targets.label(0)} has the class {found.tolist()[codes.index(None)]!r}, which "
                f"the training rows lacked. The classes are {listing(self.classes.tolist())}."
            )
        return np.array(codes, np.int64)[index]

    def respond(self, raw: Floats) -> Floats:
        raw = raw.astype(np.float64) + (self.shifts or 0)
        if self.loss == "softmax":
            return np.asarray(softmax(raw, axis=1))
        return np.asarray(expit(raw * np.array([-1, 1]) if self._is_binary else raw))

    def decide(self, probabilities: Floats) -> Array:
        decided = self.decide_encoded(probabilities)
        return decided if self.multilabel else np.asarray(self.classes[decided])

    def decide_encoded(self, probabilities: Floats) -> Ints:
        if self.multilabel:
            says_yes = probabilities >= self.thresholds if self.thresholds else probabilities > 0.5
            return says_yes.astype(np.int64)
        if self.thresholds is None or self.positive is None:
            return np.asarray(probabilities.argmax(axis=1))
        others = np.where(np.arange(len(self.classes)) == self.positive, -1, probabilities)
        says_yes = probabilities[:, self.positive] >= self.thresholds[0]
        return np.where(says_yes, self.positive, others.argmax(axis=1))

    def error(self, predictions: Floats, sample: Sample) -> float:
        return float(np.average(metrics.log_losses(predictions, sample.y), weights=sample.weight))

    def check(self) -> None:
        n_classes = len(self.baseline)
        require(self.classes.shape == (n_classes,), "the classes do not match their shares")
        is_logistic = self.multilabel or n_classes == 2
        require(self.loss == ("logistic" if is_logistic else "softmax"), "the loss is wrong")
        is_class = type(self.positive) is int and 0 <= self.positive < n_classes
        require(self.positive is None or is_class, "the positive class is unknown")
        require(isinstance(self.asked, str | None), "the threshold's setting is no text")
        if self.shifts is not None:
            _require_numbers(self.shifts, self.n_outputs)
        if self.thresholds is not None:
            _require_numbers(self.thresholds, n_classes if self.multilabel else 1)

    def strata(self, y: Array) -> Ints:
        return np.unique(y, axis=0, return_inverse=True)[1].ravel() if self.multilabel else y


@dataclass(frozen=True)
class Regression(Task):
    """Targets are standardised. With a log link they are only scaled, and raw outputs are logs.

    Several quantiles are several outputs, each with a copy of the one target.
    """

    centre: Floats
    scale: Floats  # zero for a constant target, which is then predicted exactly
    baseline: Floats
    names: list[str] | None
    loss: str
    quantile: float | list[float] = 0.5
    power: float = 1.0  # of the variance, with a log link: 1 is Poisson's, and 2 the gamma's
    deltas: list[float] | None = None  # where each output's Huber loss turns linear, in its scale
    shifts: list[float] | None = None
    exposure: int | None = None
    ceilings: list[float] | None = None  # of the predictions, with a log link
    kind: ClassVar[str] = "regression"

    @classmethod
    def learn(
        cls,
        targets: Targets,
        weight: Floats,
        loss: str,
        quantile: float | list[float] = 0.5,
        *,
        power: float = 1.5,
        delta: float | None = None,
    ) -> Self:
        y, weight = targets.numbers()[weight > 0], weight[weight > 0] / weight.sum()
        mean = weight @ y
        if loss in _POWERS:
            own_power = _POWERS[loss] or power
            return cls(np.zeros_like(mean), mean, mean, targets.names, loss, power=own_power)
        constant = y.min(axis=0) == y.max(axis=0)
        if loss in ROBUST_LOSSES:
            level = quantile if loss == "quantile" else 0.5
            centre = np.quantile(y, level, axis=0, weights=weight, method="inverted_cdf").ravel()
            scale = np.where(constant, 0, _robust_spread(y - centre, weight))
            task = cls(centre, scale, centre, targets.names, loss, level)
            return task._with_deltas(delta) if loss == "huber" else task
        centre = np.where(constant, y[0], mean)
        reach = np.where(constant, 1, np.abs(y - centre).max(axis=0))  # so squares cannot overflow
        scale = reach * np.sqrt(weight @ ((y - centre) / reach) ** 2)
        return cls(centre, scale, centre, targets.names, loss)

    @property
    def has_log_link(self) -> bool:
        return self.loss in _POWERS

    @property
    def predicts_mean(self) -> bool:
        return self.kind == "regression" and (self.has_log_link or self.loss == "squared_error")

    @property
    def has_several_quantiles(self) -> bool:
        return self.loss == "quantile" and isinstance(self.quantile, list)

    @property
    def output_names(self) -> list[Any]:
        return (
            np.ravel(self.quantile).tolist() if self.has_several_quantiles else super().output_names
        )

    @property
    def loss_parameters(self) -> Floats:
        """Each output's Huber delta, power or quantile."""
        own = self.deltas or (self.power if self.has_log_link else self.quantile)
        return np.broadcast_to(own, self.n_outputs)

    def encode(self, targets: Targets) -> Floats:
        n_targets = 1 if self.has_several_quantiles else self.n_outputs
        targets = targets.ordered_like(self.names, n_targets)
        y, is_gamma = targets.numbers(), self.loss == "gamma"
        if self.has_log_link and len(bad := np.argwhere(y <= 0 if is_gamma else y < 0)):
            row, column = bad[0]
            raise InputError(
                f"{targets.label(column)} is {y[row, column]} in row {row}, but loss={self.loss!r} "
                f"needs values {'above 0' if is_gamma else 'of 0 or more'}. "
                f"Use loss={'tweedie' if y.min() == 0 else 'squared_error'!r}."
            )
        return self.standardise(y)

    def standardise(self, y: Floats) -> Floats:
        return (y - self.centre) / self._units

    def decode(self, y: Floats) -> Floats:
        return self.centre + self._units * y

    def with_ceilings(self, y: Floats, reach: float) -> Self:
        """Under a log link, keep predictions within `reach` times these or any earlier targets.

        One wild cell would otherwise go into the exponent. A power of two hides the largest target.
        """
        if not self.has_log_link:
            return self
        largest = np.maximum(self.decode(y).max(axis=0), self._units)
        ceilings = np.maximum(2 ** np.ceil(np.log2(reach * largest)), self.ceilings or 0)
        return replace(self, ceilings=ceilings.tolist())

    @property
    def highest_raw(self) -> Floats:
        return np.asarray(np.log(np.array(self.ceilings) / self._units))

    def without_units(self) -> Self:
        """Return the task whose error counts each target in its own spread, whatever its units."""
        ceilings = self.ceilings and (self.ceilings / self._units).tolist()
        return replace(
            self, centre=0 * self.centre, scale=self.scale / self._units, ceilings=ceilings
        )

    def raw_for(self, predictions: Floats) -> Floats:
        """Return the raw outputs that give those predictions, or the nearest that any give."""
        values = self.standardise(predictions)
        return np.log(np.maximum(values, 1e-12)) if self.has_log_link else values

    def respond(self, raw: Floats) -> Floats:
        raw = raw.astype(np.float64) + (self.shifts or 0)
        if self.ceilings is not None:
            raw = np.minimum(raw, self.highest_raw)
        values = self.centre + self.scale * (np.exp(raw) if self.has_log_link else raw)
        # Sorting quantiles that cross can only lower their loss (Chernozhukov et al., 2010).
        return np.sort(values, axis=1) if self.has_several_quantiles else values

    def error(self, predictions: Floats, sample: Sample) -> float:
        y = self.decode(sample.y)
        if self.loss == "squared_error":
            unit = self.scale.max() or 1.0
            squares = (((predictions - y) / unit) ** 2).mean(axis=1)
            return float(unit * np.sqrt(np.average(squares, weights=sample.weight)))
        return float(np.average(self.losses(predictions, y), weights=sample.weight))

    def losses(self, predictions: Floats, y: Floats) -> Floats:
        """Return each row's loss in the user's units, for any loss but the squared error."""
        if self.has_log_link:
            found = metrics.tweedie_deviances(predictions, y, self.power)
        elif self.loss == "quantile":
            found = metrics.pinball_losses(predictions, y, self.loss_parameters)
        elif self.loss == "huber":
            found = metrics.huber_losses(predictions, y, self.loss_parameters * self._units)
        else:
            found = np.abs(predictions - y)
        return np.asarray(found.mean(axis=1))

    def check(self) -> None:
        known = (*_POWERS, *ROBUST_LOSSES, "squared_error", "listwise")
        require(self.loss in known, "the loss is unknown")
        for each in (self.centre, self.scale):
            checked(each, np.float64, self.n_outputs)
        checked_number(self.power, 1, 2)
        if not self.has_several_quantiles:
            checked_number(self.quantile, 0, 1)
        for own in (self.deltas, self.shifts, self.has_several_quantiles and self.quantile):
            if own is not None and own is not False:
                _require_numbers(own, self.n_outputs)
        if self.ceilings is not None:
            require(
                (checked(np.array(self.ceilings), np.float64, self.n_outputs) > 0).all(),
                "a ceiling is wrong",
            )
        if self.has_log_link:
            checked_number(max(self.shifts or [0]), high=_LARGEST_LOGARITHM)

    @property
    def _units(self) -> Floats:
        return np.where(self.scale > 0, self.scale, 1)

    def _with_deltas(self, delta: float | None) -> Self:
        deltas = np.full(self.n_outputs, _USUAL_DELTA) if delta is None else delta / self._units
        return replace(self, deltas=deltas.tolist())


@dataclass(frozen=True)
class Ranking(Regression):
    """Relevance grades within queries. The loss is "squared_error" or "listwise"."""

    kind: ClassVar[str] = "ranking"

    def encode(self, targets: Targets) -> Floats:
        y = targets.ordered_like(self.names, 1).numbers()
        if self.n_outputs != 1 or (y < 0).any():
            raise InputError(f"{targets.label(0)} must be one relevance of 0 or more for each row.")
        return y if self.loss == "listwise" else super().encode(targets)

    def decode(self, y: Floats) -> Floats:
        return y if self.loss == "listwise" else super().decode(y).round(9)


def _require_numbers(values: Any, count: int) -> None:
    require(isinstance(values, list) and len(values) == count, "a list has the wrong length")
    for value in values:
        checked_number(value, -1e30, 1e30)


def _robust_spread(deviations: Floats, weight: Floats) -> Floats:
    """Return a typical deviation, which a few wild targets cannot inflate."""
    sizes = np.abs(deviations)
    typical = np.quantile(sizes, 0.7, axis=0, weights=weight, method="inverted_cdf")
    return np.where(typical > 0, typical, weight @ sizes)


def _indicators(targets: Targets) -> Floats:
    y = targets.numbers()
    if len(bad := np.argwhere((y != 0) & (y != 1))):
        row, column = bad[0]
        raise InputError(
            f"{targets.label(column)} is {y[row, column]} in row {row}, but several target "
            "columns mean multi-label classification, in which each holds 0 or 1."
        )
    return y


def _classes(targets: Targets) -> tuple[Array, Ints]:
    """Return the sorted labels, and each row's position among them."""
    values, label = targets.values[:, 0], targets.label(0)
    cells = as_cells(raw_column(values, label))
    if len(missing := np.flatnonzero(cells.map(is_missing, bool))):
        raise InputError(
            f"{label} is missing (NaN) in {len(missing)} row(s), first in row {missing[0]}. "
            "Drop those rows."
        )
    for cell in cells.distinct:
        if isinstance(cell, float) and not cell.is_integer():
            raise InputError(
                f"Unknown label type: continuous. {label} has the value {cell}, which is no "
                "class. Use a regressor, or turn the labels into text."
            )
    distinct = np.array(cells.distinct, values.dtype)
    if distinct.dtype == object and not any(isinstance(cell, str) for cell in cells.distinct):
        distinct = np.array(cells.distinct)  # numbers or booleans that came as objects
    try:
        classes, numbers = np.unique(distinct, return_inverse=True)
    except TypeError:
        raise InputError(f"{label} mixes text with other types. Make it all text.") from None
    return classes, numbers[cells.index]
