"""Models in MLflow, kept as tabgrove's own model file and not as a pickle."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Array
from tabgrove.errors import InputError, needing
from tabgrove.estimator.internals import fitted_of
from tabgrove.estimator.loading import load
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.version import __version__

with needing("mlflow", "Logging to MLflow"):
    import mlflow.artifacts
    import mlflow.pyfunc
    import yaml
    from mlflow.models import ModelSignature
    from mlflow.models.model import ModelInfo
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

__all__ = ["load_model", "log_model", "save_model"]

_FILE, _METHOD = "model.tabgrove", "method"
_METHODS = ("predict", "predict_proba", "predict_interval")


def log_model(
    model: AnyEstimator, name: str = "model", *, pyfunc_predict_fn: str = "predict", **options: Any
) -> ModelInfo:
    """Log a fitted model to the active run. `options` go to `mlflow.pyfunc.log_model`.

    `pyfunc_predict_fn` is the method that MLflow serves: "predict", "predict_proba" or
    "predict_interval".

    Examples
    --------
    >>> import mlflow, tabgrove.mlflow
    >>> from tabgrove import LinearClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> mlflow.set_tracking_uri("sqlite:///runs.db")
    >>> with mlflow.start_run():
    ...     logged = tabgrove.mlflow.log_model(model, name="loans")
    >>> logged.name
    'loans'
    """
    with _arguments_for(model, pyfunc_predict_fn, options) as arguments:
        return mlflow.pyfunc.log_model(name=name, **arguments)


def save_model(
    model: AnyEstimator,
    path: str | os.PathLike[str],
    *,
    pyfunc_predict_fn: str = "predict",
    **options: Any,
) -> None:
    """Write what `log_model` logs to a folder, without a run.

    Examples
    --------
    >>> from pathlib import Path
    >>> import tabgrove.mlflow
    >>> from tabgrove import LinearClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> tabgrove.mlflow.save_model(model, "loans")
    >>> Path("loans/MLmodel").exists()
    True
    """
    with _arguments_for(model, pyfunc_predict_fn, options) as arguments:
        mlflow.pyfunc.save_model(os.fspath(path), **arguments)


def load_model(model_uri: str | os.PathLike[str]) -> AnyEstimator:
    """Return the estimator itself, with all its methods. No code from the store is run.

    Examples
    --------
    >>> import tabgrove.mlflow
    >>> from tabgrove import LinearClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> tabgrove.mlflow.save_model(model, "loans")
    >>> type(tabgrove.mlflow.load_model("loans")).__name__
    'LinearClassifier'
    """
    with tempfile.TemporaryDirectory() as folder:
        own = mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=folder)
        if not (path := Path(own) / "data" / _FILE).exists():
            raise InputError(
                f"{model_uri} was not logged by tabgrove.mlflow. Open it with the flavour that "
                "logged it, such as mlflow.sklearn.load_model."
            )
        return load(path)


@contextmanager
def _arguments_for(
    model: AnyEstimator, method: str, options: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    offered = [name for name in _METHODS if hasattr(model, name)]
    if method not in offered:
        raise InputError(f"pyfunc_predict_fn must be one of {offered}; got {method!r}.")
    if not isinstance(config := options.get("model_config") or {}, Mapping):
        config = yaml.safe_load(Path(config).read_text("utf-8"))
    arguments = dict(options, loader_module=__name__, model_config={**config, _METHOD: method})
    is_described = options.get("input_example") is not None or method == "predict_interval"
    if options.get("signature") or (is_described and options.get("signature") is None):
        arguments["signature"] = _signature(model, method, options)
    if not {"pip_requirements", "conda_env"} & options.keys():
        extras = arguments.pop("extra_pip_requirements", None) or []
        extras = [f"-r {extras}"] if isinstance(extras, str) else extras
        package = "tabgrove[text]" if fitted_of(model).schema.encoders else "tabgrove"
        arguments["pip_requirements"] = [f"{package}=={__version__}", *extras]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / _FILE)
        yield arguments | {"data_path": str(path)}


def _signature(model: AnyEstimator, method: str, options: Mapping[str, Any]) -> ModelSignature:
    """MLflow passes on only the parameters that this names, and only cells of the types in it."""
    coverage = [ParamSpec("coverage", "double", 0.9)] * (method == "predict_interval")
    params = ParamSchema(coverage) if coverage else None
    if (given := options.get("signature")) is not None:
        return ModelSignature(given.inputs, given.outputs, given.params or params)
    fitted, inputs = fitted_of(model), None
    if options.get("input_example") is not None and fitted.schema.named:
        used = [each.name for each in fitted.schema.columns if each.kind != "ignore"]
        inputs = Schema([ColSpec(AnyType(), name, required=False) for name in used])
    return ModelSignature(inputs, Schema([ColSpec(AnyType())]), params)


def _plain(rows: Any) -> Any:
    """The scoring server wraps each cell of its JSON in an array, even a null."""
    if isinstance(rows, dict):
        return {name: _plain(cells) for name, cells in rows.items()}
    if isinstance(rows, pd.DataFrame):
        wrapped = [name for name, kind in rows.dtypes.items() if kind == np.dtype(object)]
        return rows.assign(
            **{name: rows[name].map(_plain) for name in wrapped if isinstance(name, str)}
        )
    if isinstance(rows, np.ndarray) and (rows.ndim == 0 or rows.dtype == object):
        rows = rows.tolist()
    return [_plain(each) for each in rows] if isinstance(rows, list) else rows


@dataclass(frozen=True)
class _Served:
    """The interface that `mlflow.pyfunc.load_model` expects."""

    model: AnyEstimator
    method: str

    def predict(self, rows: Any, params: Mapping[str, Any] | None = None) -> Array:
        return getattr(self.model, self.method)(_plain(rows), **params or {})

    def get_raw_model(self) -> AnyEstimator:
        return self.model


def _load_pyfunc(path: str, model_config: Mapping[str, str]) -> _Served:
    """MLflow calls this by its name, so logged models depend on that."""
    return _Served(load(path), model_config[_METHOD])
