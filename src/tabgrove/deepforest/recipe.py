"""A cascade's settings, with every "auto" resolved. `docs/deep-forest.md` lists the rules."""

from dataclasses import dataclass
from typing import Any, Self

from tabgrove.deepforest.forest import ForestPlan, Kind
from tabgrove.deepforest.objective import has_classes
from tabgrove.deepforest.scanning import ScanPlan
from tabgrove.deepforest.settings import CascadeSettings
from tabgrove.errors import InputError
from tabgrove.inputs.bins import Binning
from tabgrove.inputs.screening import MostColumns
from tabgrove.losses.squared import SquaredError
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.targets.tasks import Classification, Task

# Kind, features per split as a multiple of √features, and smallest leaf. The first two suit
# clean targets and the others noisy ones; the level's weights choose.
_MIX: tuple[tuple[Kind, float, int], ...] = (
    ("random", 1, FEWEST_ROWS),
    ("extra", 2, FEWEST_ROWS),
    ("random", 1.5, 10),
    ("extra", 4, 5),
)
_FEW_ROWS = 10_000
_MANY_ROWS = 300_000


@dataclass(frozen=True)
class LevelRules:
    """The settings that only a classifier has, or only a regressor."""

    screening: bool = False
    calibrate: bool = False
    residual: bool = False


@dataclass(frozen=True)
class Recipe:
    learners: list[Any]  # a `ForestPlan` or a user's estimator each
    final: list[Any]  # none or one
    n_trees: int
    n_folds: int | None
    shared_folds: bool
    max_levels: int
    patience: int | None
    min_gain: float
    weighted: bool
    residual: bool
    screening: bool
    calibrate: bool  # before a level is scored
    max_columns: MostColumns
    binning: Binning
    scan: ScanPlan | None

    @classmethod
    def resolve(cls, settings: CascadeSettings, rules: LevelRules, task: Task, n_rows: int) -> Self:
        if rules.screening and not has_classes(task):
            raise InputError("screening needs one class per row. Set screening=False.")
        scan = None if settings.input_shape is None else ScanPlan.of(settings, n_rows)
        # Out-of-bag vectors betray a row's label to its neighbours; on few rows that misleads.
        n_folds = _unless_auto(settings.n_folds, 5 if n_rows < _FEW_ROWS else None)
        in_all = 200 if n_folds else 100 if n_rows < _MANY_ROWS else 50
        n_trees = _unless_auto(settings.n_trees, -(-in_all // (n_folds or 1)))

        def learner(given: Any, breadth: float = 1, leaf: int = FEWEST_ROWS) -> Any:
            if not isinstance(given, str):
                return _checked(given, task)
            return ForestPlan(
                kind=given,  # type: ignore[arg-type]
                n_trees=n_trees,
                max_features=_unless_auto(settings.max_features, "sqrt"),
                breadth=breadth if settings.max_features == "auto" else 1,
                max_depth=settings.max_depth,
                min_samples_split=settings.min_samples_split,
                min_samples_leaf=_unless_auto(settings.min_samples_leaf, leaf),
                draws_most=(given, breadth, leaf) == _MIX[1] and has_classes(task),
            )

        mix = _MIX if settings.forests == "auto" else [(each,) for each in settings.forests]
        return cls(
            learners=[learner(*each) for each in mix],
            final=[] if settings.final_estimator is None else [learner(settings.final_estimator)],
            n_trees=n_trees,
            n_folds=n_folds,
            shared_folds=settings.shared_folds,
            max_levels=settings.max_levels,
            patience=_unless_auto(settings.patience, len(scan.grains) if scan else 1),
            min_gain=settings.min_gain,
            weighted=settings.combine == "weighted",
            residual=rules.residual and task.loss == SquaredError(),
            screening=rules.screening,
            calibrate=rules.calibrate,
            max_columns=settings.max_columns,
            binning=Binning(settings.n_bins, settings.binning),
            scan=scan,
        )


def _unless_auto(given: Any, automatic: Any) -> Any:
    return automatic if given == "auto" else given


def _checked(model: Any, task: Task) -> Any:
    classifies = isinstance(task, Classification)
    can_predict = hasattr(model, "predict_proba" if classifies else "predict")
    if hasattr(model, "predict_proba") != classifies or not (can_predict and hasattr(model, "fit")):
        kind = "a classifier with predict_proba" if classifies else "a regressor"
        raise InputError(f"{model!r} cannot be part of this cascade. Give {kind}.")
    return model
