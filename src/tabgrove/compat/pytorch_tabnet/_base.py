"""What the four models share: their settings, their network and their files."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor

from tabgrove import settings
from tabgrove.arrays import Floats
from tabgrove.compat.pytorch_tabnet import _files
from tabgrove.compat.pytorch_tabnet._networks import Architecture, Groups
from tabgrove.compat.pytorch_tabnet.utils import create_explain_matrix, define_device
from tabgrove.errors import InputError, ModelFileError
from tabgrove.neural.torch.devices import resolve_device
from tabgrove.neural.torch.optimizers import QHAdam
from tabgrove.neural.torch.torch_learner import arrays_of, load_arrays
from tabgrove.rules import UP_TO_ONE, one_of, whole
from tabgrove.runtime.threads import count_threads, map_tasks, thread_budget
from tabgrove.settings import picked, setting
from tabgrove.storage.modelfile import is_storable, read_model_file, write_model_file
from tabgrove.tabnet.layers import Body, frozen

_CHUNK = 2048
_NAME = "pytorch_tabnet."


@dataclass(eq=False, repr=False)
class BaseModel(BaseEstimator, ABC):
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

    batch_size = 1024
    virtual_batch_size = 128
    preds_mapper = None
    # pytorch-tabnet calls these methods, and nothing here would.
    _cannot_override: ClassVar[tuple[str, ...]] = (
        "__update__", "_construct_loaders", "_predict_batch", "_predict_epoch", "_set_callbacks",
        "_set_metrics", "_set_network", "_train_epoch", "_update_network_params",
        "load_class_attrs",
    )  # fmt: skip

    def __post_init__(self) -> None:
        """Do nothing. A subclass can set attributes here, as it would in pytorch-tabnet."""

    @cached_property
    def device(self) -> torch.device:
        is_asked = self.device_name == "cuda"  # "auto" is the CPU, whose kernels are the faster
        return resolve_device(define_device("cuda") if is_asked else self.device_name)

    @property
    def reducing_matrix(self) -> sparse.csc_matrix:
        """[features, columns]: it sums the features of each embedding into their column."""
        sources = self._network.body.embeddings.lookups.sources
        widths = np.bincount(sources).tolist()
        return create_explain_matrix(len(widths), widths, range(len(widths)), len(sources))

    @abstractmethod
    def _around(self, body: Body, rng: np.random.Generator) -> Any:
        """Return the whole network."""

    @abstractmethod
    def _train_batch(self, X: Tensor, *targets: Tensor) -> dict[str, float]:
        """Learn from one batch, and return its "loss" and "batch_size"."""

    def _set_optimizer(self) -> None:
        """Plain Adam runs on our kernel. Other code may need one of torch's own optimisers."""
        parameters, options = list(self.network.parameters()), dict(self.optimizer_params)
        is_plain = self.optimizer_fn is torch.optim.Adam and set(options) == {"lr"}
        if is_plain and not (self.scheduler_fn or self._has_own_step):
            self._optimizer: Any = QHAdam([{"params": parameters, **options}])
        else:
            self._optimizer = self.optimizer_fn(parameters, **options)

    def _step_on(self, loss: Tensor, n_rows: int) -> dict[str, float]:
        """Take the optimiser's step, and return the batch's logs."""
        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        if limit := self.clip_value:
            gradients = [each.grad for each in self.network.parameters() if each.grad is not None]
            size = torch.cat([each.reshape(-1) for each in gradients]).norm()
            torch._foreach_mul_(gradients, (limit / (size + 1e-6)).clamp(max=1))
        self._optimizer.step()
        return {"batch_size": n_rows, "loss": loss.item()}

    @property
    def _has_own_step(self) -> bool:
        return not str(getattr(self._train_batch, "__module__", "")).startswith("tabgrove.")

    def _refuse_ignored_overrides(self) -> None:
        if found := [name for name in self._cannot_override if hasattr(self, name)]:
            raise InputError(
                f"{type(self).__name__} overrides {' and '.join(found)}, which tabgrove would "
                "never call. Move that code into _train_batch, compute_loss or a Callback, or "
                "train tab_network.TabNet in your own loop."
            )

    def _restore_classes(self) -> None:
        """Rebuild the classes from `preds_mapper`, after a load."""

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
        self._refuse_ignored_overrides()
        self.__dict__.pop("device", None)  # device_name may have changed
        rng, shape = np.random.default_rng(self.seed), picked(Architecture, self)
        groups = Groups.of_lists(self.grouped_features, shape.input_dim)
        return self._around(shape.body(groups, rng), rng).to(self.device)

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
        self._refuse_ignored_overrides()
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
        self.network.as_theirs = self._has_own_step  # such a step expects their network
        return self._matrix(X)
