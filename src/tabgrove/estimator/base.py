"""What every estimator does with what it learned: show it, pickle it and save it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from importlib.metadata import distributions
from typing import Any, ClassVar, Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from tabgrove import legacy
from tabgrove.errors import InputError, warn
from tabgrove.estimator import registry
from tabgrove.rules import FLAG, JOBS, MAPPING, NONE, POSITIVE, SEED, whole
from tabgrove.runtime.progress import History
from tabgrove.settings import document_inherited, setting
from tabgrove.storage import modelfile
from tabgrove.storage.state import State
from tabgrove.table.schema import Schema
from tabgrove.version import __version__

# The weights hold all that `pretrained` gave, and a file must not say where to write or connect.
NEVER_STORED = ("pretrained", "checkpoint", "cluster")
_LIBRARIES = ("numba", "numpy", "pandas", "scikit-learn", "torch")


class _Storable(Protocol):
    @property
    def schema(self) -> Schema: ...

    def to_state(self) -> State: ...


Learned = TypeVar("Learned", bound=_Storable)


class Learner(BaseEstimator, ABC, Generic[Learned]):
    """An estimator that keeps all it learned in one object, and pickles that as versioned state."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        document_inherited(cls)

    @abstractmethod
    def _load(self, state: State) -> Learned: ...

    def _attributes(self, fitted: Learned) -> State:
        """Return the attributes that show a fit. Each name gets a trailing underscore."""
        schema = fitted.schema
        names = {"feature_names_in": np.array(schema.names, object)} if schema.named else {}
        return {"n_features_in": len(schema.columns), **names}

    def _adopt(self, fitted: Learned) -> None:
        """Take on the result of a fit or a load, in place of any earlier one."""
        shown = {f"{name}_": value for name, value in self._attributes(fitted).items()}
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(shown, _fitted=fitted)

    @property
    def _learned(self) -> Learned:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return vars(self)["_fitted"]

    def __getstate__(self) -> State:
        if not self.__sklearn_is_fitted__():
            return dict(vars(self))
        left_out = {"_fitted", *(f"{name}_" for name in self._attributes(self._learned))}
        left_out |= {"oof_baselines_", "_related"}  # which hold training rows' targets, and tables
        kept = {name: value for name, value in vars(self).items() if name not in left_out}
        return kept | {"_state": modelfile.packed_for_pickle(self._learned.to_state())}

    def __setstate__(self, pickled: State) -> None:
        attributes = dict(pickled)
        if (state := legacy.take_state(attributes)) is not None:
            attributes["_state"] = modelfile.packed_for_pickle(state)
        packed = attributes.pop("_state", None)
        self.__dict__.update(attributes)
        if packed is not None:
            self._adopt(self._load(modelfile.unpacked_from_pickle(packed)))
            self.__dict__.update(attributes)  # such as oof_predictions_, which adopting removes

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class SavableLearner(Learner[Learned]):
    """Settings that all estimators share.

    Parameters
    ----------
    time_limit : float or None, default=None
        Seconds for the fit, apart from imports and one-off compilation.
    column_kinds : dict or None, default=None
        Overrides by column name or position: "number", "category", "exact" (categories in which
        case matters), "text", "date", "ignore", or a date format such as "dmy" or "%d/%m/%Y".
    n_jobs : int or None, default=None
        Threads. None and -1 mean all usable cores. It does not change the model.
    random_state : int, RandomState or None, default=None
    verbose : int, default=1
        0 silences the progress bar.
    """

    time_limit: float | None = setting(None, POSITIVE | NONE)
    column_kinds: Mapping[Any, str] | None = setting(None, MAPPING | NONE)
    n_jobs: int | None = setting(None, JOBS)
    random_state: int | np.random.RandomState | None = setting(None, SEED)
    verbose: int = setting(1, whole(0) | FLAG)

    _presets: ClassVar[dict[str, dict[str, Any]]] = {}

    @classmethod
    def from_preset(cls, name: str, **overrides: Any) -> Self:
        """Make an estimator with a named group of settings, such as "paper"."""
        if name not in cls._presets:
            raise InputError(f"{cls.__name__} has no preset {name!r}; it has {list(cls._presets)}.")
        return cls(**deepcopy(cls._preset(name, overrides)) | overrides)

    @classmethod
    def _preset(cls, name: str, overrides: State) -> State:
        """Return a preset's settings, some of which may follow from those that the user gave."""
        return cls._presets[name]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `tabgrove.load` reads. An earlier file survives a failed write."""
        state = storable_state(self._learned)
        header = {"estimator": self._stable_name(), "settings": self._storable_settings()}
        versions = {"tabgrove": __version__} | {
            name: each.version for name in _LIBRARIES for each in distributions(name=name)
        }
        modelfile.write_model_file(path, header | state | {"versions": versions})

    def _stable_name(self) -> str:
        """Return the name in the registry. A user's subclass is stored as the one it extends."""
        for base in type(self).__mro__:
            if registry.estimator_modules().get(base.__name__) == base.__module__:
                return base.__name__
        raise InputError(f"{type(self).__name__} is not in the registry, so it cannot be saved.")

    def _storable_settings(self) -> State:
        given = {k: v for k, v in self.get_params(deep=False).items() if k not in NEVER_STORED}
        if left_out := [name for name, value in given.items() if not modelfile.is_storable(value)]:
            warn(
                f"The model file cannot hold the objects given as {' and '.join(left_out)}. The "
                "loaded model will predict the same, but set them again before fitting it anew."
            )
        return {name: value for name, value in given.items() if name not in left_out}


AnyLearner: TypeAlias = SavableLearner[Any]


def storable_state(fitted: _Storable) -> State:
    """Return the state of a fit, or say why a model file cannot hold it."""
    state = fitted.to_state()
    if not modelfile.is_storable(state.get("task")):
        raise InputError("Only text, number, boolean and date labels can be saved. Convert y.")
    if not modelfile.is_storable(state):
        raise InputError(
            "This model holds your own estimators, from forests= or final_estimator=, and a model "
            "file holds no code. Nothing was written. Store it with joblib.dump, or use the "
            "built-in forests."
        )
    return state


def training_attributes(schema: Schema, history: History) -> State:
    kinds = {column.name: column.kind for column in schema.columns}
    return {"column_kinds": kinds, "history": pd.DataFrame(history)}
