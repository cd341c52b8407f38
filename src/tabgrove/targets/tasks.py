"""Tasks: how the user's targets become training targets, and raw outputs become predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from tabgrove import limits
from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError
from tabgrove.losses.base import Loss, LossSettings, NumberLoss
from tabgrove.losses.catalogue import chosen_loss, with_loss_restored
from tabgrove.losses.classes import ClassLoss, Logistic, Softmax
from tabgrove.losses.links import Link
from tabgrove.losses.objective import Objective
from tabgrove.losses.ranking import Listwise
from tabgrove.losses.squared import SquaredError
from tabgrove.runtime.memory import require_memory
from tabgrove.storage.state import State, checked, checked_number, checked_numbers, require
from tabgrove.table.cells import ANSWERS, to_level
from tabgrove.table.schema import listing
from tabgrove.targets.given import Targets
from tabgrove.targets.samples import Sample

_LARGEST_LOGARITHM = 700  # of a float
_BYTES_PER_CHANCE = 20  # the least that a fit holds for each row and class


class Task(ABC):
    """What is predicted. A family sees only encoded targets, `loss` and `n_outputs`."""

    kind: ClassVar[str]
    names: list[str] | None  # of the target's columns
    loss: Loss
    baseline: Floats  # the best constant prediction
    exposure: int | None = None  # the column that predictions are proportional to
    shifts: list[float] | None  # of the raw outputs, so that the training total is met

    @property
    def n_outputs(self) -> int:
        return len(self.baseline)

    @property
    def has_log_link(self) -> bool:
        """Whether a prediction is the exponential of its raw output."""
        return self.loss.link is Link.LOG

    def objective(self, *, is_soft: bool = False) -> Objective:
        """Return the loss as the training kernels take it."""
        return Objective.of(self.loss, self.n_outputs, is_soft=is_soft)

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

    @abstractmethod
    def error_of_raw(self, sample: Sample) -> Callable[[Floats], float]:
        """Return the function that takes the sample's raw outputs to their `error`."""

    def strata(self, y: Array) -> Ints | None:
        """Number the groups of rows that every fold should share evenly, if there are any."""
        return None

    def unshifted(self) -> Self:
        """Return the task for raw outputs that have their shifts already."""
        return replace(self, shifts=None)  # type: ignore[type-var]

    def to_state(self) -> State:
        return {"kind": self.kind, **vars(self), **self.loss.to_state()}

    @staticmethod
    def from_state(state: State) -> Task:
        kinds = {each.kind: each for each in (Classification, Regression, Ranking)}
        fields = with_loss_restored(state)
        task = kinds[fields.pop("kind")](**fields)
        require(len(checked(task.baseline, np.float64, None)), "it has no target")
        require(all(type(name) is str for name in task.names or []), "a target's name is no text")
        require(task.exposure is None or type(task.exposure) is int, "the exposure is no column")
        task.loss.check(task.n_outputs)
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
    loss: ClassLoss  # logistic for two classes and for labels, and otherwise softmax
    multilabel: bool
    positive: int | None = None  # the class that `thresholds` is about
    thresholds: list[float] | None = None  # one, or one per label
    asked: str | None = None  # the settings that those two came from
    shifts: list[float] | None = None
    costs: list[float] | None = None  # of a false positive and a false negative, if they were given
    ladders: dict[int, Floats] = field(default_factory=dict)  # by class; see `Order.ladder`
    n_held_out: int = 0  # the rows that those came from
    kind: ClassVar[str] = "classification"

    @classmethod
    def learn(cls, targets: Targets, weight: Floats) -> Classification:
        if targets.values.shape[1] > 1:
            shares = np.average(targets.indicators(), axis=0, weights=weight)
            return cls(np.arange(len(shares)), shares, targets.names, Logistic(), True)
        classes, y = targets.classes()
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
        loss = Logistic() if len(classes) == 2 else Softmax()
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
    def event(self) -> int:
        """The class that is looked for: the positive one, "yes" or 1 of two, or else the rarest."""
        if self.positive is not None:
            return self.positive
        answers = [ANSWERS.get(str(to_level(x)).lower()) for x in self.classes[:2].tolist()]
        if self._is_binary and set(answers) == {0, 1}:
            return answers.index(1)
        return len(self.baseline) - 1 - int(np.argmin(self.baseline[::-1]))

    @property
    def decided_outputs(self) -> list[int]:
        """The outputs that have a threshold each: every label, or the one class."""
        return list(range(self.n_outputs)) if self.multilabel else [self.event]

    def is_of(self, output: int, y: Array) -> Array:
        """Mark the encoded targets or decisions that have this class or label."""
        return np.asarray(y[:, output] == 1 if self.multilabel else y == output)

    @property
    def _is_binary(self) -> bool:
        return len(self.classes) == 2 and not self.multilabel

    def encode(self, targets: Targets) -> Array:
        targets = targets.ordered_like(self.names, len(self.classes) if self.multilabel else 1)
        if self.multilabel:
            return targets.indicators()
        found, index = targets.classes()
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
        return self.loss.link.to_mean(raw * np.array([-1, 1]) if self._is_binary else raw)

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
        return float(np.average(self.loss.values(predictions, sample.y), weights=sample.weight))

    def error_of_raw(self, sample: Sample) -> Callable[[Floats], float]:
        return partial(self.loss.error_of_raw, *_targets_and_shares(sample))

    def check(self) -> None:
        n_classes = len(self.baseline)
        require(self.classes.shape == (n_classes,), "the classes do not match their shares")
        is_logistic = self.multilabel or n_classes == 2
        require(self.loss == (Logistic() if is_logistic else Softmax()), "the loss is wrong")
        is_class = type(self.positive) is int and 0 <= self.positive < n_classes
        require(self.positive is None or is_class, "the positive class is unknown")
        require(isinstance(self.asked, str | None), "the threshold's setting is no text")
        require(type(self.n_held_out) is int, "the held-out rows are no number")
        for output, ladder in self.ladders.items():
            require(type(output) is int and 0 <= output < n_classes, "a ladder has no class")
            require(checked(ladder, np.float64, 3, None).size, "a ladder is empty")
        if self.costs is not None:
            checked_numbers(self.costs, 2)
        if self.shifts is not None:
            checked_numbers(self.shifts, self.n_outputs)
        if self.thresholds is not None:
            checked_numbers(self.thresholds, n_classes if self.multilabel else 1)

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
    loss: NumberLoss
    shifts: list[float] | None = None
    exposure: int | None = None
    ceilings: list[float] | None = None  # of the predictions, with a log link
    kind: ClassVar[str] = "regression"

    @classmethod
    def learn(cls, targets: Targets, weight: Floats, settings: LossSettings) -> Self:
        y, weight = targets.numbers()[weight > 0], weight[weight > 0] / weight.sum()
        loss = chosen_loss(settings, np.ones(y.shape[1]))
        centre, scale = loss.centre_and_scale(y, weight)
        baseline = scale if loss.link is Link.LOG else centre
        task = cls(centre, scale, baseline, targets.names, loss)
        return replace(task, loss=chosen_loss(settings, task.units))

    @property
    def units(self) -> Floats:
        """What each target is divided by."""
        return np.where(self.scale > 0, self.scale, 1)

    @property
    def predicts_mean(self) -> bool:
        return self.kind == "regression" and self.loss.predicts == "mean"

    @property
    def has_several_quantiles(self) -> bool:
        return isinstance(self.loss.levels, list)

    @property
    def output_names(self) -> list[Any]:
        levels = self.loss.levels
        return list(levels) if isinstance(levels, list) else super().output_names

    def encode(self, targets: Targets) -> Floats:
        n_targets = 1 if self.has_several_quantiles else self.n_outputs
        targets = targets.ordered_like(self.names, n_targets)
        y, loss = targets.numbers(), self.loss
        if len(bad := np.argwhere(~loss.allows(y))):
            row, column = bad[0]
            raise InputError(
                f"{targets.label(column)} is {y[row, column]} in row {row}, but loss={loss.name!r} "
                f"needs {loss.targets_wanted}. Use loss={loss.alternative_for(y)!r}."
            )
        return self.standardise(y)

    def standardise(self, y: Floats) -> Floats:
        return (y - self.centre) / self.units

    def decode(self, y: Floats) -> Floats:
        return self.centre + self.units * y

    def with_ceilings(self, y: Floats, reach: float) -> Self:
        """Under a log link, keep predictions within `reach` times these or any earlier targets.

        One wild cell would otherwise go into the exponent. A power of two hides the largest target.
        """
        if not self.has_log_link:
            return self
        largest = np.maximum(self.decode(y).max(axis=0), self.units)
        ceilings = np.maximum(2 ** np.ceil(np.log2(reach * largest)), self.ceilings or 0)
        return replace(self, ceilings=ceilings.tolist())

    @property
    def highest_raw(self) -> Floats:
        return np.asarray(np.log(np.array(self.ceilings) / self.units))

    def without_units(self) -> Self:
        """Return the task whose error counts each target in its own spread, whatever its units."""
        ceilings = self.ceilings and (self.ceilings / self.units).tolist()
        return replace(
            self, centre=0 * self.centre, scale=self.scale / self.units, ceilings=ceilings
        )

    def raw_for(self, predictions: Floats) -> Floats:
        """Return the raw outputs that give those predictions, or the nearest that any give."""
        values = self.standardise(predictions)
        return np.log(np.maximum(values, 1e-12)) if self.has_log_link else values

    def respond(self, raw: Floats) -> Floats:
        raw = raw.astype(np.float64) + (self.shifts or 0)
        if self.ceilings is not None:
            raw = np.minimum(raw, self.highest_raw)
        values = self.centre + self.scale * self.loss.link.to_mean(raw)
        # Sorting quantiles that cross can only lower their loss (Chernozhukov et al., 2010).
        return np.sort(values, axis=1) if self.has_several_quantiles else values

    def error(self, predictions: Floats, sample: Sample) -> float:
        loss, unit = self.loss.in_units(self.units), self.scale.max() or 1.0
        return loss.error(predictions, self.decode(sample.y), sample.weight, unit)

    def error_of_raw(self, sample: Sample) -> Callable[[Floats], float]:
        """Several targets count in their own spreads, or the largest units would decide alone."""
        has_several_targets = self.n_outputs > 1 and not self.has_several_quantiles
        if isinstance(self.loss, SquaredError) and self.n_outputs == 1 and self.scale[0] > 0:
            return partial(
                self.loss.error_of_raw, *_targets_and_shares(sample), self.scale[0].item()
            )
        task = self.without_units() if has_several_targets else self
        return lambda raw: task.error(task.respond(raw), sample)

    def check(self) -> None:
        require(isinstance(self.loss, NumberLoss), "the loss is wrong")
        for each in (self.centre, self.scale):
            checked(each, np.float64, self.n_outputs)
        if self.shifts is not None:
            checked_numbers(self.shifts, self.n_outputs)
        if self.ceilings is not None:
            require(
                (checked(np.array(self.ceilings), np.float64, self.n_outputs) > 0).all(),
                "a ceiling is wrong",
            )
        if self.has_log_link:
            checked_number(max(self.shifts or [0]), high=_LARGEST_LOGARITHM)


@dataclass(frozen=True)
class Ranking(Regression):
    """Relevance grades within queries. The loss is "squared_error" or "listwise"."""

    kind: ClassVar[str] = "ranking"

    def encode(self, targets: Targets) -> Floats:
        y = targets.ordered_like(self.names, 1).numbers()
        if self.n_outputs != 1 or (y < 0).any():
            raise InputError(f"{targets.label(0)} must be one relevance of 0 or more for each row.")
        return y if isinstance(self.loss, Listwise) else super().encode(targets)

    def decode(self, y: Floats) -> Floats:
        return y if isinstance(self.loss, Listwise) else super().decode(y).round(9)


def _targets_and_shares(sample: Sample) -> tuple[Floats, Floats]:
    """Return the targets as a matrix of float64, and weights that add up to 1."""
    y = np.array(sample.y.reshape(len(sample), -1), np.float64, order="C")
    return y, sample.weight / sample.weight.sum(dtype=np.float64)
