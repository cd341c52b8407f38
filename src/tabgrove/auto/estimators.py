"""The blend's estimators."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.auto.blend import Blend
from tabgrove.auto.portfolio import Candidate, Portfolio, count_folds
from tabgrove.auto.search import Search
from tabgrove.errors import InputError
from tabgrove.estimator import registry
from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import Estimator
from tabgrove.fitting.bagging import Bag, Run, importances_of
from tabgrove.fitting.validation import Validation
from tabgrove.model.bags import BagJob, BagModel, FitBag, FitPlan
from tabgrove.model.fitted import Fitted
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline, Ledger
from tabgrove.settings import AUTO, NONE, Rule, check_settings, list_of, with_settings
from tabgrove.storage.modelfile import is_storable
from tabgrove.table.schema import listing
from tabgrove.table.table import Layout

_FAMILIES = [name for name in registry.FAMILIES if name != "auto"]
_PASSED_ON = ("scoring", "calibrate", "loss", "quantile", "n_jobs", "verbose")
_CLOSING_SHARE, _CLOSING_SECONDS = 0.02, 0.2  # for blending and calibration


def _is_member(x: Any) -> bool:
    return (x.get("family") if isinstance(x, Mapping) else x) in _FAMILIES


@dataclass(kw_only=True, eq=False, repr=False)
class _Auto(Estimator):
    """Several families on the same folds, blended by their out-of-fold predictions.

    Parameters
    ----------
    members : list or "auto", default="auto"
        What to train: names such as "node", or dicts such as {"family": "mlp", "width": 256}.
        "auto" follows the table's shape and the time left. See `leaderboard_`.
    replay : dict or None, default=None
        The `work_` of an earlier fit. With the same rows and settings, this fit does exactly that
        work again, however long it takes.
    """

    members: Sequence[str | Mapping[str, Any]] | Literal["auto"] = "auto"
    replay: Mapping[str, Any] | None = None

    _rules: ClassVar[dict[str, Rule]] = {
        "members": AUTO
        | list_of(f"a list of families ({', '.join(_FAMILIES)}), or of dicts with one", _is_member),
        "replay": NONE
        | Rule(
            "the work_ of a fitted blend",
            lambda x: isinstance(x, Mapping) and set(x) == {"seed", "time_limit", "cores", "clock"},
        ),
        "warm_start": Rule("False, as a blend cannot be continued", lambda x: x is False),
    }

    def member(self, name: str) -> Any:
        """One member of the blend as a fitted estimator, with its family's own views."""
        fitted = self._model
        kept: Mapping[str, Any] = fitted.resolved["kept"]
        if name not in kept:
            raise InputError(f"The blend has no member {name!r}. It kept {listing(list(kept))}.")
        about, blends = kept[name], list[Any](fitted.members)
        model = self._new(about["family"], about["settings"])
        members = [part.member for blend in blends for part in blend.parts if part.name == name]
        own = {"n_bags": len(members), **about["resolved"]}
        lines = np.flatnonzero(np.array(fitted.history.get("member", [])) == name)
        history = {k: [values[i] for i in lines] for k, values in fitted.history.items()}
        model._adopt(
            replace(
                fitted, members=members, temperature=about["temperature"], resolved=own,
                importances=about["importances"], history=history, intervals=[], score={},
            )
        )  # fmt: skip
        return model

    def _prepare(self) -> None:
        portfolio = self._portfolio(0, 1, 1.0)
        for candidate in [*portfolio.first, *portfolio.later]:
            model = self._new(candidate.family, candidate.settings)
            check_settings(model)
            if self.time_limit is not None:
                model._compile()

    def _start_clock(self) -> Deadline:
        if self.replay is not None:
            return Deadline(ledger=Ledger(self.replay["clock"], replays=True))
        return Deadline.after(self.time_limit, Ledger({}))

    def _draw_seed(self) -> int:
        return super()._draw_seed() if self.replay is None else int(self.replay["seed"])

    def _budget(self) -> tuple[float, int]:
        """The seconds and the cores that the fit is planned for."""
        if self.replay is not None:
            return self.replay["time_limit"] or math.inf, self.replay["cores"]
        remote = cluster.current()
        return self.time_limit or math.inf, remote.n_cores if remote else self._cores()

    def _plan_validation(
        self, times: Floats | None, n_rows: int, previous: Fitted | None
    ) -> Validation:
        seconds, cores = self._budget()
        n_folds, share = count_folds(n_rows, seconds * cores, cores)
        plan = super()._plan_validation(times, n_rows, previous)
        if self.n_bags != "auto":
            return plan
        if times is not None:  # every bag has the same rows
            return replace(plan, n_bags=2)
        is_short = self.validation == "auto" and share is not None and share * n_rows < 50_000
        return replace(plan, n_bags=n_folds, setting=share if is_short else plan.setting)

    def _portfolio(self, n_rows: int, n_columns: int, core_seconds: float) -> Portfolio:
        if self.members == "auto":
            return Portfolio.automatic(n_rows, n_columns, core_seconds)
        return Portfolio.given(self.members)

    def _new(self, family: str, settings: Mapping[str, Any]) -> Any:
        kind = registry.estimator_for(
            family, "classification" if isinstance(self, Classifier) else "regression"
        )
        shared = {name: getattr(self, name) for name in _PASSED_ON if hasattr(self, name)}
        return with_settings(kind, shared | dict(settings), "members")

    def _member_estimator(self, candidate: Candidate, seconds: float, plan: FitPlan) -> Any:
        core_seconds = seconds * self._budget()[1]
        return self._new(candidate.family, candidate.sized(core_seconds, plan))

    def _fit_members(
        self, plan: FitPlan, jobs: list[BagJob], run: Run
    ) -> tuple[list[Bag], FitBag, dict[str, Any]]:
        seconds, cores = self._budget()
        deadline = run.deadline.share(1 - _CLOSING_SHARE).earlier(
            min(_CLOSING_SECONDS, seconds / 10)
        )
        search = Search(self, plan, jobs, replace(run, deadline=deadline))
        search.train(self._portfolio(len(plan.train), len(plan.schema.columns), seconds * cores))
        bags, fit_again = search.blend()
        kept = {
            entry.candidate.name: {
                "family": entry.candidate.family,
                "settings": {k: v for k, v in entry.candidate.settings.items() if is_storable(v)},
                "resolved": entry.resolved,
                "temperature": entry.temperature,
                "importances": importances_of(entry.bags),
            }
            for entry in search.entries
            if entry.weight
        }
        assert deadline.ledger is not None
        work = {
            "time_limit": None if seconds == math.inf else seconds,
            "cores": cores,
            "clock": deadline.ledger.pages,
        }
        return bags, fit_again, {"leaderboard": search.leaderboard(), "kept": kept, "work": work}

    @classmethod
    def _member_from_state(cls, state: dict[str, Any], layout: Layout, n_outputs: int) -> BagModel:
        return Blend.from_state(state, layout, n_outputs)

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        del self.kept_
        self.leaderboard_ = pd.DataFrame(fitted.resolved["leaderboard"]).set_index("member")
        self.work_ = {"seed": fitted.seed, **fitted.resolved["work"]}


@dataclass(kw_only=True, eq=False, repr=False)
class AutoClassifier(Classifier, _Auto):
    """The best blend of the families for two classes, many classes or several labels."""


@dataclass(kw_only=True, eq=False, repr=False)
class AutoRegressor(Regressor, _Auto):
    """The best blend of the families for one numeric target or several."""
