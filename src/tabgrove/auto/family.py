"""The blend as a family, which is composed of the others."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from tabgrove.auto.assembly import BlendFitter
from tabgrove.auto.blend import Blend, BlendRecord
from tabgrove.auto.column_search import warm_up_search
from tabgrove.auto.distilling import Distiller
from tabgrove.auto.entries import leaderboard
from tabgrove.auto.portfolio import Candidate, Portfolio, count_folds, is_raced
from tabgrove.auto.repeats import learn_repeats
from tabgrove.auto.search import MemberSearch
from tabgrove.auto.weighing import MemberWeigher
from tabgrove.errors import InputError, warn
from tabgrove.estimator.internals import family_of
from tabgrove.estimator.loading import estimator_for, family_named
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.estimator.warming import warm_up_families
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.fitting.calibrated import Calibrated, Calibration, ComposedFamily, FitRequest
from tabgrove.fitting.constraints import has_any
from tabgrove.fitting.family import Family, FitPlan, View
from tabgrove.fitting.jobs import Resources
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.validation import Validation
from tabgrove.inputs.encoded_model import EncodedModel
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted, parted
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline, Ledger
from tabgrove.runtime.speed import measure_cores
from tabgrove.settings import check_names, check_settings
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.storage.state import State
from tabgrove.table.schema import listing
from tabgrove.table.table import Layout, Table
from tabgrove.targets.scoring import make_score
from tabgrove.targets.tasks import Regression

_CLOSING_SHARE, _CLOSING_SECONDS = 0.03, 0.3  # for blending, pruning and calibration
_DISTILLING_SHARE = 0.3
_MEASURING_SECONDS = 0.1
_ANY_LAYOUT = Layout(0, *np.zeros((3, 0), np.int32))  # for the time before the rows are read


@dataclass
class AutoFamily(ComposedFamily[Blend]):
    members: Sequence[str | Mapping[str, Any]] | Literal["auto"]
    replay: Mapping[str, Any] | None
    prune: bool
    compact: bool
    search_columns: bool
    time_limit: float | None
    task: str
    shared: State  # the blend's settings that a member gets too, if it has them

    can_be_monotone: ClassVar[bool] = True
    load_model = staticmethod(Blend.from_state)
    load_findings = staticmethod(BlendRecord.from_state)

    def prepare(self, options: FitOptions) -> None:
        if left_out := self._not_monotone():
            problem = f"{listing(left_out)} cannot keep to monotonic_cst"
            if len(left_out) == len(self.members):
                raise InputError(f"{problem}. Add 'node' or 'linear' to the members.")
            warn(f"{problem}, and the blend goes without.")
        for candidate in self._portfolio(_ANY_LAYOUT, 0).all:
            check_settings(member := self._estimator(candidate.family, candidate.settings))
            if getattr(member, "device", "cpu") not in ("auto", "cpu"):
                family_of(member).prepare(options)
        self.warm_up()  # even without a time limit, as here the members compile side by side

    def warm_up(self) -> None:
        """Later members may never get their turn, so they load their own kernels in it."""
        portfolio = self._portfolio(_ANY_LAYOUT, 0)
        search = [warm_up_search] if portfolio.searches else []
        warm_up_families([each.family for each in portfolio.first], self.shared["n_jobs"], *search)
        for each in portfolio.first:  # its settings may call for further kernels
            family_of(self._estimator(each.family, each.settings)).warm_up()
        measure_cores(0)

    def start_clock(self, time_limit: float | None) -> Deadline:
        if self.replay is not None:
            return Deadline(ledger=Ledger(self.replay["clock"], int(self.replay["seed"])))
        return Deadline.after(time_limit, Ledger({}))

    def trains_on_gpu(self) -> bool:
        return bool(self._members_on_gpu())

    def start_device(self) -> None:
        for family in self._members_on_gpu():
            family.start_device()

    def _members_on_gpu(self) -> list[Family[Any]]:
        members = self._portfolio(_ANY_LAYOUT, 0).all
        families = (family_of(self._estimator(each.family, each.settings)) for each in members)
        return [family for family in families if family.trains_on_gpu()]

    def has_own_loss(self) -> bool:
        return any(each.settings.get("loss_fn") for each in self._portfolio(_ANY_LAYOUT, 0).all)

    def adjust_folds(self, validation: Validation, n_rows: int, memory: Checkpoint) -> Validation:
        if not validation.bags_are_free:
            return validation
        seconds, cores = self._budget
        n_folds, share = memory.kept(count_folds(n_rows, seconds * cores * self._blending_share))
        if validation.times is not None:  # every bag has the same rows
            return replace(validation, n_bags=min(n_folds, 2))
        is_short = validation.setting == "auto" and share is not None and share * n_rows < 50_000
        return replace(
            validation, n_bags=n_folds, setting=share if is_short else validation.setting
        )

    def fit_calibrated(self, request: FitRequest[Blend], resources: Resources) -> Calibrated[Blend]:
        found = self._fit_for_new_rows(request, resources)
        if not _may_learn_repeats(request):
            return found
        (first, *others), repeats = found.fitted.bags, learn_repeats(found.fitted, request.train)
        bags = [replace(first, repeats=repeats), *others]
        return found._replace(fitted=replace(found.fitted, bags=bags))

    def _fit_for_new_rows(
        self, request: FitRequest[Blend], resources: Resources
    ) -> Calibrated[Blend]:
        """Fit and calibrate the blend, and then distil it if a compact model is asked for."""
        last = resources.part("last")
        resources = replace(resources, deadline=resources.deadline.share(self._blending_share))
        fitter = self.fitter(plan := request.plan(resources))
        raw = request.out_of_fold(fitter.by_fold)
        calibration = Calibration(request, fitter, fitter.kept, raw, resources)
        blend = calibration.shifted(calibration.fitted, raw)
        if not self.compact or resources.deadline.cancelled:
            return blend
        distiller = Distiller(
            plan,
            fitter.entries,
            fitter.by_fold if request.is_scored else [],
            family_for=partial(self._sized_family, plan, seconds=math.inf),
            score_on=partial(make_score, self.shared["scoring"], plan.pilot.task),
            seconds=self._budget[0] * _DISTILLING_SHARE,
        )
        if (compact := distiller.distil(blend.fitted, last)) is None:
            return blend
        return calibration.shifted(*compact)._replace(widest_outputs=blend.outputs)

    def fitter(self, plan: FitPlan[Blend]) -> BlendFitter:
        seconds, cores = self._budget
        deadline = plan.resources.deadline.share(1 - _CLOSING_SHARE)
        deadline = deadline.earlier(min(_CLOSING_SECONDS, seconds / 10))
        plan = replace(plan, resources=replace(plan.resources, deadline=deadline))
        weigher = MemberWeigher(plan, self.shared["scoring"], self.shared.get("calibrate", False))
        search = MemberSearch(
            plan, self._sized_family, weigher, core_seconds=seconds * cores, prunes=self.prune
        )
        n_rows, core_seconds = len(plan.train), seconds * cores * self._blending_share
        races = plan.jobs[0].valid is not None and is_raced(n_rows, core_seconds)
        is_timed = seconds < math.inf
        search.train(self._portfolio(plan.schema.layout, n_rows, is_timed=is_timed, races=races))
        fitter = search.blend(seconds)
        assert deadline.ledger is not None
        limit = None if seconds == math.inf else seconds
        work = {"time_limit": limit, "cores": cores, "clock": deadline.ledger.pages}
        kept = {entry.candidate.name: entry.as_kept() for entry in search.entries if entry.weight}
        record = BlendRecord(leaderboard(search.entries), kept, work)
        return replace(fitter, findings=record, entries=search.entries)

    def attributes(self, fitted: Fitted[Blend]) -> State:
        record = _record_of(fitted)
        board = pd.DataFrame(record.leaderboard).set_index("member")
        return fitted.resolved | {
            "leaderboard": board,
            "work": {"seed": fitted.seed, **record.work},
            "searched_columns": _searched_columns(fitted),
            "compact_loss_ratio": record.compact_loss_ratio,
        }

    @staticmethod
    def to_onnx(model: Blend, rows: RowValues) -> Value:
        parts = [family_named(p.family).to_onnx(p.member, rows) * p.factor for p in model.parts]
        parts += [model.repeats.to_onnx(rows)] if model.repeats else []
        return sum(parts[1:], parts[0])

    def views(self, fitted: Fitted[Blend], table: Table) -> Iterator[View]:
        """Yield the views of the member with the most weight, among those that have any."""
        weights = self.attributes(fitted)["leaderboard"].query("weight > 0")["weight"]
        for name in weights.sort_values(ascending=False, kind="stable").index:
            estimator, own = self.member(fitted, name)
            if found := list(family_of(estimator).views(own, table)):
                return iter(found)
        return iter(())

    def member(self, fitted: Fitted[Blend], name: str) -> tuple[AnyEstimator, Fitted[BagModel]]:
        """Return an unfitted estimator with one member's settings, and what that member learned."""
        if name not in (kept := _record_of(fitted).kept):
            raise InputError(f"The blend has no member {name!r}. It kept {listing(list(kept))}.")
        about = kept[name]
        bags = [part.member for blend in fitted.bags for part in blend.parts if part.name == name]
        resolved, findings = parted(about.resolved, family_named(about.family))
        lines = np.flatnonzero(np.array(fitted.history.get("member", [])) == name)
        blend: Fitted[BagModel] = fitted
        own = replace(
            blend,
            bags=bags,
            temperature=about.temperature,
            importances=about.importances,
            history={k: [values[i] for i in lines] for k, values in fitted.history.items()},
            resolved={"n_bags": len(bags), **resolved},
            findings=findings,
            intervals=[],
            score={},
        )
        return self._estimator(about.family, about.settings), own

    @property
    def _blending_share(self) -> float:
        return 1 - _DISTILLING_SHARE if self.compact else 1

    def _sized_family(
        self, plan: FitPlan[Blend], candidate: Candidate, seconds: float
    ) -> Family[Any]:
        """Return a member's family, with the settings that suit so many seconds of all cores."""
        settings = candidate.sized(seconds * self._budget[1], plan)
        return family_of(self._estimator(candidate.family, settings))

    @cached_property
    def _budget(self) -> tuple[float, float]:
        """The seconds that the fit is planned for, and the reference cores that it has at work."""
        if self.replay is not None:
            return self.replay["time_limit"] or math.inf, self.replay["cores"]
        if (remote := cluster.current()) is not None:
            return self.time_limit or math.inf, remote.n_cores
        if self.time_limit is None:
            return math.inf, 1  # then the speed decides nothing
        seconds = min(_MEASURING_SECONDS, self.time_limit / 100)
        return self.time_limit, max(0.01, round(measure_cores(seconds), 2))

    def _portfolio(
        self, layout: Layout, n_rows: int, *, is_timed: bool = True, races: bool = False
    ) -> Portfolio:
        is_monotone = has_any(self.shared["monotonic_cst"])
        if self.members == "auto":
            if is_monotone:  # a formula's direction is not known, so there is no search
                return Portfolio.monotone(layout, n_rows, is_timed=is_timed)
            kind = Portfolio.raced if races else Portfolio.automatic
            return kind(layout, n_rows, is_timed=is_timed, searches=self.search_columns)
        left_out = self._not_monotone()
        given = Portfolio.given(self.members).first
        return Portfolio([each for each in given if each.name not in left_out], [])

    def _not_monotone(self) -> list[str]:
        """Name the user's members that cannot keep to the constraints."""
        if self.members == "auto" or not has_any(self.shared["monotonic_cst"]):
            return []
        given = Portfolio.given(self.members).first
        return [each.name for each in given if not family_named(each.family).can_be_monotone]

    def _estimator(self, family: str, settings: Mapping[str, Any]) -> AnyEstimator:
        check_names(kind := estimator_for(family, self.task), settings, "members")
        own_names = {each.name for each in fields(kind)}
        shared = {name: value for name, value in self.shared.items() if name in own_names}
        return kind(**shared | dict(settings))


def _may_learn_repeats(request: FitRequest[Blend]) -> bool:
    """No later row repeats a time, and a text's scores differ between training and prediction."""
    rows, task = request.rows, request.rows.task
    if rows.copies is None or rows.timeline or not request.is_scored or rows.schema.sparse:
        return False
    has_text = any(column.kind == "text" for column in rows.schema.columns)
    is_of_means = task.predicts_mean if isinstance(task, Regression) else True
    return is_of_means and not (has_text or has_any(request.options.monotonic_cst))


def _searched_columns(fitted: Fitted[Blend]) -> list[str]:
    """Name the searched columns that the model has, with those of the most bags first."""
    members = [part.member for blend in fitted.bags for part in blend.parts]
    found = [x for each in members if isinstance(each, EncodedModel) for x in each.encoder.searched]
    counts = Counter(name for each in found for name in dict.fromkeys(each.names(fitted.schema)))
    return [name for name, _ in counts.most_common()]


def _record_of(fitted: Fitted[Blend]) -> BlendRecord:
    assert isinstance(fitted.findings, BlendRecord)
    return fitted.findings
