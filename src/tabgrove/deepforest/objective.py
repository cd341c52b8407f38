"""Between a task and a forest: what the trees learn, and how their means become raw outputs."""

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.deepforest.forest import class_targets, vector_targets
from tabgrove.deepforest.growing import TreeTargets
from tabgrove.deepforest.holdout import Holdout
from tabgrove.losses.links import Link
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Classification, Regression, Task
from tabgrove.targets.wild import tamed


def link_of(task: Task) -> str | None:
    """Name the way from the trees' means to raw outputs, as a model file holds it."""
    names = {Link.LOGIT: "logit", Link.LOG: "log", Link.SOFTMAX: "log"}
    return names.get(task.loss.link)


def has_classes(task: Task) -> bool:
    """Whether a row has one class, rather than a vector of labels or numbers."""
    return isinstance(task, Classification) and not task.multilabel


def vector_size(task: Task) -> int:
    return len(task.baseline)


def targets_of(task: Task, sample: Sample) -> TreeTargets:
    if has_classes(task):
        return class_targets(sample.y, vector_size(task), sample.weight)
    return vector_targets(tamed(task, sample.y), sample.weight)  # or a leaf could hold a wild one


def holdout_of(task: Task, sample: Sample, n_folds: int | None, seed: int) -> Holdout:
    return Holdout.plan(len(sample), task.strata(sample.y), sample.group, n_folds, seed)


def quantile_of(task: Task) -> float | list[float] | None:
    """Return the quantile that the trees must give, or None for the mean."""
    return task.loss.levels if isinstance(task, Regression) else None


def to_raw(vectors: Floats, link: str | None, floor: float, n_outputs: int) -> Floats:
    """`floor` stands for the votes that more trees might have given."""
    if link is None:
        return vectors
    vectors = np.maximum(vectors, 0, dtype=np.float64)
    if link == "log":
        return np.log(vectors + floor)
    of_true = np.minimum(vectors[:, -n_outputs:], 1)  # of two classes, the second
    return np.log((of_true + floor) / (1 - of_true + floor))
