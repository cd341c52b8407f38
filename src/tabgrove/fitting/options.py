"""The settings of a fit that belong to no family."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tabgrove.fitting.constraints import Constraints
from tabgrove.fitting.goals import Goal, RegressionGoal
from tabgrove.targets.scoring import RawScoring
from tabgrove.targets.splits import Splitter


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """A frozen copy of an estimator's shared settings. `Estimator` describes them."""

    name: str = "the model"  # for messages
    goal: Goal = field(default_factory=RegressionGoal)
    column_kinds: Mapping[str | int, str] | None = None
    text_model: str | os.PathLike[str] | None = None
    monotonic_cst: Constraints | None = None
    has_own_scorer: bool = False  # which may read the rows
    has_validation_rows: bool = False  # the user's own
    time_column: str | int | None = None
    key_column: int | None = None  # whose equal cells make groups; a fit may find one in the rows
    join_keys: Sequence[str] = ()  # by which related tables were reached
    n_bags: int | Literal["auto"] = "auto"
    validation: Literal["auto", "random"] | float | Splitter | None = "auto"
    refit: bool | Literal["auto"] = False  # "auto" refits if rows are held out by their time
    warm_start: bool = False
    nested: bool | Literal["auto"] = False
    scoring: str | Callable[..., float] | RawScoring | None = None
    time_limit: float | None = None
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0
    checkpoint: str | os.PathLike[str] | None = None
    cluster: str | None = None
    identity: Mapping[str, object] = field(default_factory=dict)  # names its checkpoint's folder
