"""What the four models share: their settings, their network and their files."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from tabgrove import settings
from tabgrove.arrays import Floats, Ints
from tabgrove.compat.pytorch_tabnet import _files
from tabgrove.errors import InputError, ModelFileError
from tabgrove.neural.devices import resolve_device
from tabgrove.neural.embeddings import Embeddings
from tabgrove.neural.lookup import Lookups
from tabgrove.neural.torch_learner import arrays_of, load_arrays
from tabgrove.rules import UP_TO_ONE, one_of, whole
from tabgrove.runtime.threads import count_threads, map_tasks, thread_budget
from tabgrove.settings import setting
from tabgrove.storage.modelfile import is_storable, read_model_file, write_model_file
from tabgrove.tabnet.design import Design
from tabgrove.tabnet.layers import Body, Encoder, frozen
from tabgrove.tabnet.settings import mask_entries

_CHUNK = 2048
_NAME = "pytorch_tabnet."


@dataclass(eq=False, repr=False)
class TabModel(BaseEstimator, ABC):
    """The settings mean what they do in pytorch-tabnet. `network` is the torch module."""

    n_d: int = setting(8, whole(1))
    n_a: int = setting(8, whole(1))
    n_steps: int = setting(3, whole(1, 1000))
    gamma: float = 1.3
    cat_idxs: list[int] = field(default_factory=list)
    cat_dims: list[int] = field(default_factory=list)
    cat_emb_dim: int | list[int] = 1
    n_independent: int = setting(2, whole(0, 1000))
    n_shared: int = setting(2, whole(0, 1000))
    epsilon: float = 1e-15
    momentum: float = setting(0.02, UP_TO_ONE)
    lambda_sparse: float = 1e-3
    seed: int = 0
    clip_value: float | None = 1
    verbose: int = 1
    optimizer_fn: Any = torch.optim.Adam
    optimizer_params: dict[str, Any] = field(default_factory=lambda: {"lr": 0.02})
    scheduler_fn: Any = None
    scheduler_params: dict[str, Any] = field(default_factory=dict)
    mask_type: str = setting("sparsemax", one_of("entmax", "sparsemax"))
    input_dim: int | None = None
    output_dim: Any = None
    device_name: str = "auto"
    n_shared_decoder: int = 1
    n_indep_decoder: int = 1
    grouped_features: list[list[int]] = field(default_factory=list)

    virtual_batch_size = 128
    preds_mapper = None

    @abstractmethod
    def _around(self, body: Body, rng: np.random.Generator) -> Any:
        """The whole network."""

    def _restore_classes(self) -> None:
        """From `preds_mapper`, after a load."""

    def explain(self, X: Any, normalize: bool = False) -> tuple[Floats, dict[int, Floats]]:
        """The masks weighted by their steps' decisions, and each step's mask."""
        network, columns = frozen(self._network), np.arange(self.input_dim or 0)
        parts = self._in_chunks(lambda x: network.masks(x, columns, len(columns)), X)
        masks, weights = map(np.concatenate, zip(*parts, strict=True))
        matrix = np.einsum("rs,rsc->rc", weights, masks, dtype=np.float64)
        if normalize:
            matrix /= np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)
        return matrix, dict(enumerate(masks.transpose(1, 0, 2)))

    def save_model(self, path: str | os.PathLike[str]) -> str:
        """Write `path` + ".zip", in tabgrove's own format, and return that name."""
        given = self.get_params(deep=False)
        state = {
            "estimator": _NAME + type(self).__name__,
            "settings": {name: value for name, value in given.items() if is_storable(value)},
            "preds_mapper": self.preds_mapper,
            "arrays": arrays_of(self._network),
        }
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_model_file(name := f"{os.fspath(path)}.zip", state)
        return name

    def load_model(self, filepath: str | os.PathLike[str]) -> None:
        """From a file of `save_model`, here or in pytorch-tabnet. No code in it is run."""
        theirs = _files.read_their_file(filepath)
        state = {} if theirs else read_model_file(filepath)
        try:
            if theirs:
                mapper = theirs[0].get("class_attrs", {}).get("preds_mapper")
                state = {"settings": theirs[0]["init_params"], "preds_mapper": mapper}
                state["settings"]["cat_idxs"].sort()  # as they sort cat_dims, but not these
            known = {setting.name for setting in fields(self)} - {"device_name"}
            given = {name: value for name, value in state["settings"].items() if name in known}
            loaded = type(self)(**given, device_name=self.device_name)
            loaded.preds_mapper, network = state["preds_mapper"], loaded._new_network()
            load_arrays(
                network, _files.translate(theirs[1], network) if theirs else state["arrays"]
            )
            loaded.network = network.eval()
            loaded._restore_classes()
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise ModelFileError(
                f"{filepath} holds no {type(self).__name__} that fits together ({error}). Load it "
                "with the class that saved it."
            ) from error
        self.__dict__ = loaded.__dict__

    @property
    def _network(self) -> Any:
        if not hasattr(self, "network"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.network

    def _new_network(self) -> Any:
        settings.check_settings(self)
        if self.n_shared + self.n_independent == 0:
            raise InputError("n_shared and n_independent are both 0. Raise one of them.")
        rng, lookups = np.random.default_rng(self.seed), self._lookups()
        names = [f"x{i}" for i in range(len(lookups.widths))]
        entries = mask_entries(self.grouped_features, names, "grouped_features")
        entries, sources = np.unique(entries, return_inverse=True)[1], lookups.sources
        # pytorch-tabnet divides a mask entry among its columns, and again among their features.
        shares = 1 / (np.bincount(entries)[entries] * np.bincount(sources))[sources]
        design = Design(
            entries[sources].astype(np.int64), shares.astype(np.float32), self.n_d, self.n_a,
            self.n_steps, self.n_shared, self.n_independent, self.gamma, self.mask_type,
        )  # fmt: skip
        encoder = Encoder(design, rng, ghost_size=self.virtual_batch_size, momentum=self.momentum)
        self.device = resolve_device(self.device_name)
        return self._around(Body(Embeddings(lookups, rng), encoder, 0.01), rng).to(self.device)

    def _lookups(self) -> Lookups:
        n_columns, widths = self.input_dim or 0, self.cat_emb_dim
        widths = list(widths) if np.ndim(widths) else [widths] * len(self.cat_idxs)  # type: ignore[arg-type, list-item]
        sizes_fit = len(self.cat_idxs) == len(self.cat_dims) == len(widths)
        if not sizes_fit or min([*self.cat_dims, *widths], default=1) < 1:
            raise InputError(
                "cat_dims and cat_emb_dim need a size of 1 or more for each of cat_idxs."
            )
        if not all(0 <= column < n_columns for column in self.cat_idxs):
            raise InputError(f"cat_idxs must be from 0 to {n_columns - 1}; got {self.cat_idxs}.")
        sizes: Ints = np.zeros((2, n_columns), np.int64)
        sizes[:, list(self.cat_idxs)] = self.cat_dims, widths
        return Lookups(sizes[0], sizes[1], np.zeros((n_columns, 2), np.float32))

    def _matrix(self, X: Any) -> Floats:
        try:
            matrix = np.ascontiguousarray(X.toarray() if sparse.issparse(X) else X, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"X must hold numbers ({error}). tabgrove.TabNetClassifier takes any table."
            ) from error
        if matrix.shape[1:] != (self.input_dim,):
            raise InputError(f"X must have shape (rows, {self.input_dim}); got {matrix.shape}.")
        if not np.isfinite(matrix).all():
            column = int(np.argmin(np.isfinite(matrix).all(axis=0)))
            raise InputError(f"Column {column} of X has NaN or infinity. Fill those cells in.")
        for column, n_levels in zip(self.cat_idxs, self.cat_dims, strict=False):
            codes = matrix[:, column]
            if not -1 < codes.min(initial=0) <= codes.max(initial=0) < n_levels:
                raise InputError(f"Column {column} must hold codes below its cat_dims, {n_levels}.")
        return self._with_whole_codes(matrix)

    def _with_whole_codes(self, matrix: Floats) -> Floats:
        codes = matrix[:, list(self.cat_idxs)]
        if (codes != (whole_codes := np.trunc(codes))).any():
            matrix = matrix.copy()
            matrix[:, list(self.cat_idxs)] = whole_codes
        return matrix

    def _in_chunks(self, function: Any, X: Any) -> list[Any]:
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        with thread_budget(count_threads(None)):
            starts = range(0, max(n_rows, 1), _CHUNK)
            return map_tasks(lambda at: function(self._matrix(X[at : at + _CHUNK])), starts)

    def _begin_fit(self, X: Any, warm_start: bool, **schedule: Any) -> Floats:
        """Keeps the schedule as attributes, where callbacks look for it."""
        self.__dict__.update(schedule)
        if not (warm_start and hasattr(self, "network")):
            self.input_dim = np.shape(X)[-1]
            self.network = self._new_network()
            # Running statistics that began at 0 and 1 would be slow to reach an unscaled column's.
            body, inputs = self.network.body.to("cpu"), self._matrix(X)
            with torch.no_grad():
                features = body.embeddings(torch.from_numpy(inputs[:: 1 + len(inputs) // 4096]))
                body.norm.mean.copy_(features.mean(1))
                body.norm.variance.copy_(features.var(1, correction=0))
            self.network.to(self.device)
        for module in self.network.body.encoder.modules():
            if hasattr(module, "ghost_size"):
                module.ghost_size = self.virtual_batch_size
        return self._matrix(X)

    def _chances(self, weights: Any, n_rows: int) -> Floats | None:
        if isinstance(weights, int) and weights == 0:
            return None
        is_one_per_row = np.shape(weights) == (n_rows,)
        if not (is_one_per_row and np.min(weights) >= 0 and 0 < np.sum(weights) < np.inf):
            raise InputError(f"weights must be 0, or one weight for each of the {n_rows} rows.")
        return np.asarray(weights, float) / np.sum(weights, dtype=float)


def eval_names(given: list[str] | None, n_sets: int) -> list[str]:
    if given and len(given) != n_sets:
        raise InputError(f"eval_name has {len(given)} names, but eval_set has {n_sets} sets.")
    return given or [f"val_{i}" for i in range(n_sets)]
