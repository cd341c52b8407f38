"""Finding a target's classes. What pytorch-tabnet took from scikit-learn comes from there."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import (
    check_classification_targets,
    is_multilabel,
    type_of_target,
    unique_labels,
)

from tabgrove.arrays import Array
from tabgrove.errors import InputError

__all__ = [
    "assert_all_finite", "check_classification_targets", "check_output_dim",
    "infer_multitask_output", "infer_output_dim", "is_multilabel", "type_of_target",
    "unique_labels",
]  # fmt: skip


def infer_output_dim(y_train: Array) -> tuple[int, Array]:
    labels = np.unique(y_train)
    return len(labels), labels


def infer_multitask_output(y_train: Array) -> tuple[list[int], list[Array]]:
    labels = [np.unique(column) for column in y_train.reshape(len(y_train), -1).T]
    return list(map(len, labels)), labels


def check_output_dim(labels: Array, y: Array | None) -> None:
    """Refuse a label that the training rows lacked."""
    if y is not None:
        class_numbers(numbers_of(labels), y)


def numbers_of(labels: Array) -> dict[Any, int]:
    return {label: number for number, label in enumerate(np.asarray(labels).tolist())}


def class_numbers(numbers: Mapping[Any, int], y: Array) -> Array:
    found, index = np.unique(y, return_inverse=True)
    if unknown := [label for label in found.tolist() if label not in numbers]:
        raise InputError(
            f"The label {unknown[0]!r} is not among the training labels, {[*numbers]}."
        )
    return np.array([numbers[label] for label in found.tolist()])[index]
