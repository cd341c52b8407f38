"""The helpers that scripts with their own training loop import."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler

from tabgrove.arrays import Array, Ints
from tabgrove.errors import InputError
from tabgrove.tabnet.settings import mask_entries

__all__ = [
    "ComplexEncoder", "PredictDataset", "SparsePredictDataset", "SparseTorchDataset",
    "TorchDataset", "check_embedding_parameters", "check_input", "create_dataloaders",
    "create_explain_matrix", "create_group_matrix", "create_sampler", "define_device",
    "filter_weights", "validate_eval_set",
]  # fmt: skip

Rows: TypeAlias = Array | sparse.csr_matrix
Weights = int | Mapping[Any, float] | Sequence[float] | Array  # 0 is none, and 1 balances classes


class PredictDataset(Dataset[Any]):
    """The rows of an array or a CSR matrix."""

    def __init__(self, x: Rows) -> None:
        self.x = x

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def __getitem__(self, index: int) -> Any:
        if isinstance(self.x, np.ndarray | Tensor):
            return self.x[index]
        return torch.tensor(self.x[[index]].toarray()[0], dtype=torch.float32)


class TorchDataset(PredictDataset):
    def __init__(self, x: Rows, y: Array) -> None:
        self.x, self.y = x, y

    def __getitem__(self, index: int) -> Any:
        return super().__getitem__(index), self.y[index]


SparsePredictDataset, SparseTorchDataset = PredictDataset, TorchDataset


class ComplexEncoder(json.JSONEncoder):
    def default(self, o: Any) -> Any:
        return o.tolist() if isinstance(o, np.generic | np.ndarray) else super().default(o)


def define_device(device_name: str) -> str:
    """Return the name, but "cuda" for "auto", and "cpu" for either where there is no GPU."""
    if device_name in ("auto", "cuda"):
        return "cuda" if torch.cuda.is_available() else "cpu"
    return device_name


def create_group_matrix(list_groups: Sequence[Sequence[int]], input_dim: int) -> Tensor:
    """Return [groups, columns]: each column's share of its mask entry. The given come first."""
    entries = group_entries(list_groups, input_dim)
    members = torch.from_numpy(np.unique(entries)[:, None] == entries)
    return members / members.sum(1, keepdim=True)


def group_entries(list_groups: Sequence[Sequence[int]], n_columns: int) -> Ints:
    entries = mask_entries(list_groups, [f"x{i}" for i in range(n_columns)], "grouped_features")
    return np.unique(entries, return_inverse=True)[1].astype(np.int64)


def create_explain_matrix(
    input_dim: int, cat_emb_dim: int | Sequence[int], cat_idxs: Sequence[int], post_embed_dim: int
) -> sparse.csc_matrix:
    """Return [features, columns]: it sums the features of each embedding into their column."""
    widths = np.ones(input_dim, int)
    widths[list(cat_idxs)] = cat_emb_dim if len(cat_idxs) else 1
    return sparse.csc_matrix(
        sparse.eye(input_dim, format="csr")[np.arange(input_dim).repeat(widths)]
    )


def check_embedding_parameters(
    cat_dims: Sequence[int], cat_idxs: Sequence[int], cat_emb_dim: int | Sequence[int]
) -> tuple[list[int], list[int], list[int]]:
    """Return the three as lists, in the order of the columns."""
    widths = np.ravel(cat_emb_dim).tolist() * (1 if np.ndim(cat_emb_dim) else len(cat_idxs))
    sizes_fit = len(cat_idxs) == len(cat_dims) == len(widths)
    if not sizes_fit or min([*cat_dims, *widths], default=1) < 1:
        raise InputError("cat_dims and cat_emb_dim need a size of 1 or more for each of cat_idxs.")
    order = np.argsort(cat_idxs).tolist()
    return [cat_dims[i] for i in order], [cat_idxs[i] for i in order], [widths[i] for i in order]


def check_input(X: Rows) -> None:
    check_array(X, accept_sparse=True)


def filter_weights(weights: Weights) -> None:
    """Refuse weights by class, for a model that has no single class."""
    if isinstance(weights, Mapping) or (isinstance(weights, int) and weights == 1):
        raise InputError("weights must be 0, or one weight for each row.")


def row_weights(weights: Weights, y: Array) -> Array | None:
    """Return each row's chance to be drawn, or None if every row comes once."""
    if isinstance(weights, int) and weights == 0:
        return None
    if isinstance(weights, int) and weights == 1:
        _, index, counts = np.unique(y, return_inverse=True, return_counts=True)
        weights = 1 / counts[index]
    elif isinstance(weights, Mapping):
        weights = [weights[label] for label in y.tolist()]
    found = np.asarray(weights, float)
    if not (found.shape == (len(y),) and found.min() >= 0 and 0 < found.sum() < np.inf):
        raise InputError(f"weights must be 0, or one weight for each of the {len(y)} rows.")
    return np.asarray(found / found.sum())


def create_sampler(weights: Weights, y_train: Array) -> tuple[bool, WeightedRandomSampler | None]:
    """Return whether a loader must shuffle, and the sampler that it gets if not."""
    if (chances := row_weights(weights, y_train)) is None:
        return True, None
    return False, WeightedRandomSampler(chances.tolist(), len(chances))


def create_dataloaders(
    X_train: Rows, y_train: Array, eval_set: Sequence[tuple[Rows, Array]], weights: Weights,
    batch_size: int, num_workers: int, drop_last: bool, pin_memory: bool,
) -> tuple[DataLoader[Any], list[DataLoader[Any]]]:  # fmt: skip
    sets = [TorchDataset(x.astype(np.float32), y) for x, y in [(X_train, y_train), *eval_set]]
    return loaders(sets, weights, y_train, batch_size, num_workers, drop_last, pin_memory)


def loaders(
    sets: Sequence[Dataset[Any]], weights: Weights, y: Array, batch_size: int, num_workers: int,
    drop_last: bool, pin_memory: bool,
) -> tuple[DataLoader[Any], list[DataLoader[Any]]]:  # fmt: skip
    """Return a loader that draws from the first set, and one that goes through each other."""
    shared: dict[str, Any] = {"num_workers": num_workers, "pin_memory": pin_memory}
    train = DataLoader(
        sets[0], batch_size, *create_sampler(weights, y), drop_last=drop_last, **shared
    )
    return train, [DataLoader(each, batch_size, **shared) for each in sets[1:]]


def validate_eval_set(
    eval_set: Sequence[tuple[Rows, Array]], eval_name: list[str] | None, X_train: Rows,
    y_train: Array,
) -> tuple[list[str], Sequence[tuple[Rows, Array]]]:  # fmt: skip
    names = eval_names(eval_name, [x for x, _ in eval_set], X_train)
    for name, (x, y) in zip(names, eval_set, strict=True):
        if y.shape != (x.shape[0], *y_train.shape[1:]):
            raise InputError(f"The y of {name} has shape {y.shape}. Give one like y_train's.")
    return names, eval_set


def eval_names(given: list[str] | None, sets: Sequence[Rows], X_train: Rows) -> list[str]:
    """Name the sets, and check that they have the training columns."""
    if given and len(given) != len(sets):
        raise InputError(f"eval_name has {len(given)} names, but eval_set has {len(sets)} sets.")
    names = given or [f"val_{i}" for i in range(len(sets))]
    for name, x in zip(names, sets, strict=True):
        if x.shape[1:] != X_train.shape[1:]:
            raise InputError(f"The X of {name} has shape {x.shape}. Give X_train's columns.")
    return names
