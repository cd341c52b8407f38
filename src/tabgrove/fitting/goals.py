"""What an estimator asks for: its kind of task, and the last step of a fit for that task."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.errors import InputError
from tabgrove.fitting.ladders import as_if_averaged, ladders_of
from tabgrove.fitting.wandering import Outlook, wandering_of
from tabgrove.losses.base import LossSettings
from tabgrove.losses.catalogue import REGRESSION_LOSSES, chosen_loss
from tabgrove.model.bags import Model
from tabgrove.model.budgets import is_budget, threshold_within
from tabgrove.model.calibration import class_rates, shifts_to_rates
from tabgrove.model.decisions import THRESHOLD, costs_in, decision_key, tuned_threshold
from tabgrove.model.fitted import Fitted
from tabgrove.model.intervals import Intervals, slots_for_intervals
from tabgrove.rules import NOT_NEGATIVE
from tabgrove.table.cells import to_level
from tabgrove.table.schema import listing
from tabgrove.targets.given import Targets
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Classification, Ranking, Regression, Task


class Evidence(NamedTuple):
    """What the held-out rows say about a model."""

    held_out: Sample
    outputs: Floats  # for those rows, calibrated and shifted
    was_refitted: bool  # so they come from other bags than the model's
    outlook: Outlook | None  # if they are the latest rows
    is_of_one_bag: bool = False  # each row's output, where the model has several


class Goal(ABC):
    """The settings of a task, before its targets have been seen."""

    seconds_to_finish: ClassVar[float] = 0  # kept back from a time limit

    exposure_column: str | int | None = None
    series_column: str | int | Sequence[str | int] | None = None
    season: int | None = None
    horizon: int | None = None

    @property
    def series_columns(self) -> Sequence[str | int]:
        given = self.series_column
        return [] if given is None else [given] if isinstance(given, str | int) else given

    @property
    def calibrates(self) -> bool:
        return False

    @abstractmethod
    def learn_task(self, targets: Targets, weight: Floats) -> Task: ...

    def class_weights(self, task: Task, y: Array) -> Floats | float:
        """Return the factor of each row's weight."""
        return 1.0

    def check(self, task: Task, *, holds_out: bool) -> None:
        """Refuse, before any training, what `finish` could not do."""
        return

    def check_unchanged(self, task: Task) -> None:
        """Refuse to continue a model that was fitted to predict something else."""
        return

    def sign(self, task: Task) -> int:
        """Return -1 if what the user predicts falls as the raw output rises."""
        return 1

    def finish(self, fitted: Fitted[Model], evidence: Evidence) -> Fitted[Model]:
        """Add to the calibrated model what else is learned from the held-out rows."""
        return fitted


@dataclass(frozen=True)
class ClassificationGoal(Goal):
    class_weight: Mapping[Hashable, float] | str | None
    calibrate: bool
    threshold: float | str | Mapping[str, float] | None
    positive_class: Hashable

    @property
    def calibrates(self) -> bool:
        return self.calibrate

    def learn_task(self, targets: Targets, weight: Floats) -> Task:
        return Classification.learn(targets, weight)

    def class_weights(self, task: Task, y: Array) -> Floats | float:
        assert isinstance(task, Classification)
        if self.class_weight is None:
            return 1.0
        if task.multilabel:
            raise InputError(
                "class_weight does not apply to multi-label targets. Use sample_weight."
            )
        if not isinstance(self.class_weight, Mapping):
            return np.asarray(1 / np.where(task.baseline > 0, task.baseline, 1)[y])
        labels = [to_level(label) for label in task.classes.tolist()]
        given = {to_level(label): weight for label, weight in self.class_weight.items()}
        for label, weight in given.items():
            # A fold of an outer search may lack a rare class, so that alone is no mistake.
            if label not in labels and not set(labels) <= set(given):
                raise InputError(
                    f"class_weight names {label!r}, but the classes are {listing(labels)}."
                )
            if not NOT_NEGATIVE.accepts(weight):
                raise InputError(
                    f"class_weight for {label!r} must be {NOT_NEGATIVE.wanted}; got {weight!r}."
                )
        return np.array([given.get(label, 1.0) for label in labels], float)[y]

    def check(self, task: Task, *, holds_out: bool) -> None:
        self._positive(task)
        if isinstance(self.threshold, str | Mapping) and not holds_out:
            raise InputError(
                "A threshold is tuned on held-out rows. Give a number, or a validation."
            )

    def redecided(self, task: Classification) -> Classification:
        """Return a fitted task with today's threshold, or say why that cannot be had."""
        threshold, asked = self.threshold, decision_key(self.threshold, self.positive_class)
        if not THRESHOLD.accepts(threshold):
            raise InputError(f"threshold must be {THRESHOLD.wanted}; got {threshold!r}.")
        is_tuned = isinstance(threshold, str | Mapping) and not is_budget(threshold)
        # The oldest files do not say what was asked.
        if task.asked == asked or (is_tuned and task.asked is None and task.thresholds):
            return task if task.costs or not is_tuned else replace(task, costs=costs_in(threshold))
        task = replace(
            task, positive=self._positive(task), thresholds=None, asked=asked, costs=None
        )
        outputs = task.decided_outputs
        if isinstance(threshold, str | Mapping):
            if not (is_budget(threshold) and set(outputs) <= task.ladders.keys()):
                raise InputError(
                    f"threshold={threshold!r} is tuned on held-out rows, and it or positive_class "
                    "was set after the fit. Fit again, or give the threshold as a number."
                )
            found = [
                threshold_within(
                    threshold, task.ladders[i], task.n_held_out, repr(task.output_names[i])
                )
                for i in outputs
            ]
            return replace(task, thresholds=found)
        return (
            task
            if threshold is None
            else replace(task, thresholds=[float(threshold)] * len(outputs))
        )

    def sign(self, task: Task) -> int:
        return -1 if self.positive_class is not None and self._positive(task) == 0 else 1

    def finish(self, fitted: Fitted[Model], evidence: Evidence) -> Fitted[Model]:
        """Note what each threshold would flag, and set the one that was asked for."""
        task, held_out, logits = fitted.task, evidence.held_out, evidence.outputs
        assert isinstance(task, Classification)
        if evidence.was_refitted and self.calibrate and len(held_out):
            # Only a threshold on true probabilities means the same for other bags.
            rates = class_rates(task, held_out)
            logits = logits + shifts_to_rates(task, logits, held_out.weight, rates)
        task, chances = (
            replace(task, positive=self._positive(task)),
            task.unshifted().respond(logits),
        )
        weight = held_out.weight / self.class_weights(task, held_out.y)  # a budget counts real rows
        usual = (
            as_if_averaged(replace(fitted, task=task), chances, held_out)
            if evidence.is_of_one_bag
            else chances
        )
        ladders = ladders_of(task, usual, held_out, weight, is_needed=is_budget(self.threshold))
        task = replace(task, thresholds=None, asked=None, costs=None)
        task = replace(task, ladders=ladders, n_held_out=len(held_out))
        if isinstance(self.threshold, str | Mapping) and not is_budget(self.threshold):
            thresholds = [
                tuned_threshold(
                    self.threshold, chances[:, i], task.is_of(i, held_out.y), held_out.weight
                )
                for i in task.decided_outputs
            ]
            asked = decision_key(self.threshold, self.positive_class)
            task = replace(task, thresholds=thresholds, asked=asked)
        try:
            return replace(fitted, task=self.redecided(task))
        except InputError:  # the fit is worth keeping, and `predict` says this again
            return replace(fitted, task=task)

    def _positive(self, task: Task) -> int | None:
        assert isinstance(task, Classification)
        labels = [to_level(label) for label in task.classes.tolist()]
        if task.multilabel and self.positive_class is not None:
            raise InputError("positive_class does not apply to multi-label targets. Leave it out.")
        if task.multilabel or (self.threshold is None and self.positive_class is None):
            return None
        if self.positive_class is None and len(labels) == 2:
            return replace(task, positive=None).event if is_budget(self.threshold) else 1
        if self.positive_class is None or to_level(self.positive_class) not in labels:
            raise InputError(
                f"positive_class must be one of {listing(labels)}; got {self.positive_class!r}."
            )
        return labels.index(to_level(self.positive_class))


@dataclass(frozen=True)
class RegressionGoal(Goal):
    loss: LossSettings = field(default_factory=LossSettings)
    exposure_column: str | int | None = None
    series_column: str | int | Sequence[str | int] | None = None
    season: int | None = None
    horizon: int | None = None

    seconds_to_finish: ClassVar[float] = 0.25

    def learn_task(self, targets: Targets, weight: Floats) -> Task:
        name = self.loss.loss
        if np.ndim(self.loss.quantile) and (name != "quantile" or targets.values.shape[1] > 1):
            raise InputError("A list as quantile needs loss='quantile' and one target.")
        task = Regression.learn(targets, weight, self.loss)
        if self.exposure_column is not None and not task.predicts_mean:
            of_means = [loss.name for loss in REGRESSION_LOSSES if loss.predicts == "mean"]
            raise InputError(
                f"Only a mean is proportional to the exposure, and loss={name!r} predicts none. "
                f"Use one of {listing(of_means)}."
            )
        return task

    def check_unchanged(self, task: Task) -> None:
        assert isinstance(task, Regression)
        _require_same("loss", self.loss.loss, task.loss.name)
        _require_same("exposure_column", self.exposure_column is None, task.exposure is None)
        _require_same(task.loss.setting, chosen_loss(self.loss, task.units), task.loss)

    def finish(self, fitted: Fitted[Model], evidence: Evidence) -> Fitted[Model]:
        """Fit the prediction intervals of each target."""
        task, held_out, outlook = fitted.task, evidence.held_out, evidence.outlook
        assert isinstance(task, Regression)
        found = task.standardise(task.unshifted().respond(evidence.outputs))
        slots = slots_for_intervals(
            fitted.schema, fitted.importances, outlook and outlook.time_column
        )
        intervals = []
        for target, own in enumerate(found.T if len(held_out) else []):
            errors, wandering = held_out.y[:, target] - own, None
            if outlook is not None:
                errors, wandering = wandering_of(fitted, outlook, held_out, errors, target)
            intervals.append(Intervals.fit(held_out, own, errors, slots, fitted.seed, wandering))
        return replace(fitted, intervals=intervals)


@dataclass(frozen=True)
class RankingGoal(Goal):
    loss: str

    def learn_task(self, targets: Targets, weight: Floats) -> Task:
        return Ranking.learn(targets, weight, LossSettings(self.loss))

    def check_unchanged(self, task: Task) -> None:
        _require_same("loss", self.loss, task.loss.name)


def _require_same(name: str, now: object, then: object) -> None:
    if now != then:
        raise InputError(
            f"{name} has changed, but warm_start and partial_fit continue the fitted model with "
            "its own. Restore it, or fit anew with warm_start=False."
        )
