"""The blend's estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tabgrove.auto.blend import Blend, BlendRecord
from tabgrove.auto.distilling import COMPACT
from tabgrove.auto.entries import NOT_NEEDED
from tabgrove.auto.family import AutoFamily
from tabgrove.estimator import registry
from tabgrove.estimator.internals import adopt
from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import AnyEstimator, Estimator
from tabgrove.losses.catalogue import LOSS_SETTINGS
from tabgrove.rules import AUTO, FLAG, NONE, TEXT, Rule, list_of
from tabgrove.settings import setting

_PASSED_ON = (
    "scoring", "calibrate", "monotonic_cst", "exposure_column", "n_jobs", "verbose", "device",
    "fused_gpu", *LOSS_SETTINGS,
)  # fmt: skip


def _is_member(x: object) -> bool:
    family = x.get("family") if isinstance(x, Mapping) else x
    return family in list(registry.FAMILIES) and family != "auto"


_NAMES = ", ".join(filter(_is_member, registry.FAMILIES))
_MEMBERS = list_of(f"a list of families ({_NAMES}), or of dicts with one", _is_member)
_WORK = Rule(
    "the work_ of a fitted blend",
    lambda x: isinstance(x, Mapping) and set(x) == {"seed", "time_limit", "cores", "clock"},
)


@dataclass(kw_only=True, eq=False, repr=False)
class AutoEstimator(Estimator[Blend]):
    """Several families on the same folds, blended by their out-of-fold predictions.

    Parameters
    ----------
    members : list or "auto", default="auto"
        What to train: names such as "node", or dicts such as {"family": "mlp", "width": 256}.
        "auto" follows the table's shape and the time left. See `leaderboard_`.
    prune : bool, default=True
        Drop the members, bags, levels and trees that are not worth their size and time, and end
        before the time limit once further members stop helping. False keeps all and uses the time.
    compact : bool, default=False
        Distil the blend into one small, quick model, within the same time limit. See
        `compact_loss_ratio_`.
    search_columns : bool, default=True
        Look for further columns, such as the ratio of two numbers, that explain what the first
        members get wrong. It needs `members="auto"` and no constraints. See `searched_columns_`.
    device, fused_gpu : str and bool, default="auto" and False
        As for a network, and passed on to those among the members. The others stay on the CPU.
    replay : dict or None, default=None
        The `work_` of an earlier fit. With the same rows and settings, this fit does exactly that
        work again, however long it takes.
    """

    members: Sequence[str | Mapping[str, Any]] | Literal["auto"] = setting("auto", AUTO | _MEMBERS)
    prune: bool = setting(True, FLAG)
    compact: bool = setting(False, FLAG)
    search_columns: bool = setting(True, FLAG)
    device: str = setting("auto", TEXT)
    fused_gpu: bool = setting(False, FLAG)
    replay: Mapping[str, Any] | None = setting(None, NONE | _WORK)
    warm_start: bool = setting(
        False, Rule("False, as a blend cannot be continued", lambda x: x is False)
    )

    def member(self, name: str) -> AnyEstimator:
        """Return one member of the blend as a fitted estimator, with its family's own views."""
        model, fitted = self._family().member(self._learned, name)
        adopt(model, fitted)
        model.__dict__.update({key: own for key, own in vars(self).items() if key == "_related"})
        return model

    def _notes(self) -> list[str]:
        record, notes = self._learned.findings, []
        assert isinstance(record, BlendRecord)
        if n_left := record.leaderboard["status"].count(NOT_NEEDED):
            notes.append(
                f"The search ended early, as further members had stopped helping. {n_left} more "
                "could be tried with prune=False."
            )
        if (ratio := record.compact_loss_ratio) is not None:
            notes.append(
                f"On held-out rows, the compact model has {ratio:.3f} of the blend's loss."
            )
        elif self.compact and COMPACT not in record.kept:
            notes.append("The fit ended without a compact model. This is the blend.")
        return notes + super()._notes()

    def _family(self) -> AutoFamily:
        task = "classification" if isinstance(self, Classifier) else "regression"
        shared = {name: getattr(self, name) for name in _PASSED_ON if hasattr(self, name)}
        return AutoFamily(
            self.members,
            self.replay,
            self.prune,
            self.compact,
            self.search_columns,
            self.time_limit,
            task,
            shared,
        )


@dataclass(kw_only=True, eq=False, repr=False)
class AutoClassifier(Classifier[Blend], AutoEstimator):
    """The best blend of the families for two classes, many classes or several labels.

    Examples
    --------
    >>> from tabgrove import AutoClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = AutoClassifier(members=["linear", "node"], random_state=0).fit(X, y)
    >>> model.classes_.tolist(), model.predict_proba(X[:3]).shape
    (['default', 'repaid'], (3, 2))
    """


@dataclass(kw_only=True, eq=False, repr=False)
class AutoRegressor(Regressor[Blend], AutoEstimator):
    """The best blend of the families for one numeric target or several.

    Examples
    --------
    >>> from tabgrove import AutoRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 600, n_columns=4, random_state=0)
    >>> model = AutoRegressor(members=["linear", "node"], random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.8
    True
    """
