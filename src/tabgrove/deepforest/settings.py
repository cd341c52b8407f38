"""The settings of a cascade, and those of scanning, which the scanner shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

from tabgrove.deepforest.forest import KINDS
from tabgrove.rules import AUTO, FLAG, NONE, NOT_NEGATIVE, Rule, list_of, number, one_of, whole
from tabgrove.settings import setting

_SIZE = whole(1)
_LEARNER = one_of(*KINDS) | Rule("a scikit-learn estimator", lambda x: hasattr(x, "fit"))
_SHAPE = list_of("(length,), (height, width) or (height, width, channels)", _SIZE.accepts, 3)


@dataclass(kw_only=True, eq=False, repr=False)
class ScanSettings:
    """How rows that are sequences or images are scanned.

    Parameters
    ----------
    input_shape : tuple or None, default=None
        (length,), (height, width) or (height, width, channels): each row is scanned as that. X is
        flat, in C order, or an array of rows in that shape.
    n_channels : int, default=1
        Values per step or pixel, stored side by side.
    windows : list or "auto", default="auto"
        One size, or (height, width), per grain. "auto" is the paper's: a sixteenth, an eighth and
        a quarter of the row.
    stride : int or "auto", default="auto"
        The step between windows. "auto" leaves a row at most 512 windows, or on few rows more.
    pool : int or "auto", default="auto"
        Average this many neighbouring windows along each axis. "auto" leaves 49 means or fewer.
    scan_trees : int or "auto", default="auto"
        Trees in each of a grain's two forests. "auto" is 100 under 2,000 rows, else 50.
    max_windows : int, "auto" or None, default="auto"
        Each scanning tree learns from a random sample of about this many windows, at least one per
        row. Its time and size follow. None is all. "auto" is 32 a row, from 50,000 to 2 million.
    scan_min_samples_leaf : int or "auto", default="auto"
        The fewest windows in a scanning tree's leaf. "auto" is 3, or 1 in 120,000 of the tree's.
    scan_max_depth : int or None, default=None
    n_folds : int, "auto" or None, default="auto"
        Class vectors of training rows come from this many folds, each with its own trees. None
        takes them from the trees whose bootstrap left the row out. "auto" is 5 for a cascade on
        fewer than 10,000 rows, and otherwise None.
    n_bins : int, default=255
    binning : "quantile" or "uniform", default="quantile"
        How the bins of a column with more distinct values than that are spaced.
    """

    input_shape: Sequence[int] | None = setting(None, _SHAPE | NONE)
    n_channels: int = setting(1, _SIZE)
    windows: Sequence[Any] | Literal["auto"] = setting(
        "auto", list_of("a list of sizes", (_SIZE | _SHAPE).accepts) | AUTO
    )
    stride: int | Literal["auto"] = setting("auto", _SIZE | AUTO)
    pool: int | Literal["auto"] = setting("auto", _SIZE | AUTO)
    scan_trees: int | Literal["auto"] = setting("auto", _SIZE | AUTO)
    max_windows: int | Literal["auto"] | None = setting("auto", _SIZE | AUTO | NONE)
    scan_min_samples_leaf: int | Literal["auto"] = setting("auto", _SIZE | AUTO)
    scan_max_depth: int | None = setting(None, _SIZE | NONE)
    n_folds: int | Literal["auto"] | None = setting("auto", whole(2) | AUTO | NONE)
    n_bins: int = setting(255, whole(2, 255))
    binning: Literal["quantile", "uniform"] = setting("quantile", one_of("quantile", "uniform"))


@dataclass(kw_only=True, eq=False, repr=False)
class CascadeSettings(ScanSettings):
    """A cascade of forests.

    Parameters
    ----------
    forests : list or "auto", default="auto"
        Each level's learners: "random", "extra" (the best of some random cuts),
        "completely-random", or a scikit-learn estimator. "auto" is a random and an extra forest
        with small leaves, and one of each with larger leaves.
    final_estimator : str, estimator or None, default=None
        One more such learner, on top of the best level.
    n_trees : int or "auto", default="auto"
        Per forest and fold; time and size grow in proportion. See `n_trees_`.
    shared_folds : bool, default=True
        All learners hold out the same folds. False draws new ones for each, as the authors do.
    max_levels : int, default=10
        `n_levels_` says how many were kept.
    patience : int, "auto" or None, default="auto"
        Levels without a better score before growth stops. "auto" is one per grain.
    min_gain : float, default=0.002
        The share by which a level must better the best score to count.
    combine : "weighted" or "mean", default="weighted"
        A level predicts with its learners' mean, or with weights fitted on held-out rows.
    max_features : "auto", "sqrt", int or float, default="auto"
        Features tried per split: the root of their number, a count or a share. "auto" is one to
        four times the root with forests="auto", and otherwise the root.
    max_depth : int or None, default=None
    min_samples_split : int, default=2
    min_samples_leaf : int or "auto", default="auto"
        "auto" is 3, apart from the larger leaves of forests="auto". With 1 the model is often a
        little more accurate, but its leaves hold single rows' targets.
    max_columns : int, "auto" or None, default="auto"
        Each bag keeps only this many numbers, those most related to the target in its own rows.
        "auto" leaves out the unrelated ones if there are over 200. None keeps all.
    """

    forests: Sequence[Any] | Literal["auto"] = setting(
        "auto", list_of(f"a list, each {_LEARNER.wanted}", _LEARNER.accepts) | AUTO
    )
    final_estimator: Any = setting(None, _LEARNER | NONE)
    n_trees: int | Literal["auto"] = setting("auto", whole(1) | AUTO)
    shared_folds: bool = setting(True, FLAG)
    max_levels: int = setting(10, whole(1))
    patience: int | Literal["auto"] | None = setting("auto", whole(1) | AUTO | NONE)
    min_gain: float = setting(0.002, NOT_NEGATIVE)
    combine: Literal["weighted", "mean"] = setting("weighted", one_of("weighted", "mean"))
    max_features: Literal["auto", "sqrt"] | float = setting(
        "auto",
        one_of("auto", "sqrt")
        | whole(1)
        | number("above 0, up to 1.0", lambda x: 0 < x <= 1 and not isinstance(x, Integral)),
    )
    max_depth: int | None = setting(None, whole(1) | NONE)
    min_samples_split: int = setting(2, whole(2))
    min_samples_leaf: int | Literal["auto"] = setting("auto", whole(1) | AUTO)
    max_columns: int | Literal["auto"] | None = setting("auto", whole(1) | AUTO | NONE)
