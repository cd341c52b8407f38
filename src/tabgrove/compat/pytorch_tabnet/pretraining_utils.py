"""The helpers of `utils`, for rows without a target."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from tabgrove.compat.pytorch_tabnet.utils import PredictDataset, Rows, Weights, eval_names, loaders

__all__ = ["create_dataloaders", "validate_eval_set"]


def create_dataloaders(
    X_train: Rows, eval_set: Sequence[Rows], weights: Weights, batch_size: int, num_workers: int,
    drop_last: bool, pin_memory: bool,
) -> tuple[DataLoader[Any], list[DataLoader[Any]]]:  # fmt: skip
    sets, one_class = [PredictDataset(x) for x in [X_train, *eval_set]], np.zeros(X_train.shape[0])
    return loaders(sets, weights, one_class, batch_size, num_workers, drop_last, pin_memory)


def validate_eval_set(
    eval_set: Sequence[Rows], eval_name: list[str] | None, X_train: Rows
) -> list[str]:
    return eval_names(eval_name, eval_set, X_train)
