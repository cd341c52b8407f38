"""The compact model: one bag of NODE that learns to predict what the blend does.

Through the blend it has seen every label, so it cannot be scored itself. Proxies stand in for it.
Each learns in the same way from one fold's blend, and is scored on the rows that the fold held out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.auto.blend import TREND, Blend, BlendRecord, Part, Trending
from tabgrove.auto.distance import BlendDistance, recombined_rows
from tabgrove.auto.entries import Entry, leaderboard
from tabgrove.auto.portfolio import Candidate
from tabgrove.auto.weighing import held_out_rows
from tabgrove.errors import CompactWarning, warn
from tabgrove.fitting import bagging
from tabgrove.fitting.family import Family, FitPlan
from tabgrove.fitting.jobs import BagJob, BagResult, Resources, seed_of
from tabgrove.inputs.searched import SearchedColumns
from tabgrove.losses.squared import SquaredError
from tabgrove.model.bags import BagModel, predict_raw
from tabgrove.model.fitted import Fitted
from tabgrove.runtime.clock import now
from tabgrove.table.table import Table
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Regression

COMPACT = "compact"
_SETTINGS = {
    "n_trees": 300,
    "boosting_rate": 0.2,
    "batch_size": 512,
    "max_epochs": 30,
    "patience": 4,
}
_FOR_MANY_ROWS, _MANY_ROWS = {"n_trees": 500, "learning_rate": 0.005}, 20_000
_SWAPPED_SHARE = 0.15
_MOST_RECOMBINED, _FEWEST_RECOMBINED, _MOST_REAL = 40_000, 1000, 60_000
_RECOMBINED_PER_ROW, _RECOMBINED_PER_SECOND, _MOST_CELLS = 100, 4000, 4_000_000
_CHECKED_SHARE = 0.05  # of the recombined rows, to stop on
_FEWEST_PLAUSIBLE = 200
_ENOUGH_SCORED, _MOST_PROXIES = 500, 3
_NOTABLE_LOSS = 1.02


@dataclass(frozen=True)
class Distiller:
    plan: FitPlan[Blend]
    entries: Sequence[Entry]
    folds: Sequence[BagResult[Blend]]  # each fold's blend, with its outputs, if a score is wanted
    family_for: Callable[[Candidate], Family[Any]]
    score_on: Callable[[Sample], Callable[[Floats], float]]
    seconds: float  # that it is planned for

    def distil(
        self, fitted: Fitted[Blend], resources: Resources
    ) -> tuple[Fitted[Blend], Floats] | None:
        """Return the compact model, and its proxies' raw outputs for the rows that they held out.

        If its training is stopped or fails, there is none, and the blend stays.
        """
        try:
            return self._distil(fitted, resources)
        except Exception as error:  # whatever it is, such as full memory, the blend is finished
            cause = str(error).rstrip(".") or type(error).__name__
            warn(f"The compact model failed: {cause}. The blend is kept in its place.")
            return None

    def _distil(
        self, fitted: Fitted[Blend], resources: Resources
    ) -> tuple[Fitted[Blend], Floats] | None:
        started, proxied = now(), self._proxied()
        entry = self._students(fitted, proxied, resources)
        if resources.deadline.cancelled:
            return None
        scored = [
            _scored(_with_trend(entry.bags.pop(number).model, [fold.model], fitted), fold)
            for number, fold in enumerate(proxied, 1)
            if number in entry.bags
        ]
        compact = _with_trend(entry.bags[0].model, fitted.bags, fitted)
        entry.kept = {0: compact.parts[0].member}
        entry.seconds = resources.deadline.settle(round(1000 * (now() - started))) / 1000
        entry.measure(entry.bags[0].job.train.table, resources.deadline)

        table = (self.plan.jobs[0].valid or self.plan.train).table
        raw, ratio = bagging.out_of_fold(scored, len(table), fitted.task.n_outputs), None
        if scored:
            entry.score, ratio = self._judge(raw, scored, proxied, fitted)
        others = leaderboard([_having_taught(each) for each in self.entries])
        board = {name: [*own, *others[name]] for name, own in leaderboard([entry]).items()}
        assert isinstance(fitted.findings, BlendRecord)
        record = BlendRecord(board, {COMPACT: entry.as_kept()}, fitted.findings.work, ratio)
        importances = record.kept[COMPACT].importances
        return replace(fitted, bags=[compact], findings=record, importances=importances), raw

    def _proxied(self) -> list[BagResult[Blend]]:
        """Choose the folds that get a proxy. Small ones need several for a steady score."""
        held_out = [fold for fold in self.folds if fold.job.valid is not None]
        distinct = list({fold.held_out[0]: fold for fold in held_out}.values())
        is_large = all(len(fold.held_out) >= _ENOUGH_SCORED for fold in distinct)
        return distinct[: 1 if is_large else _MOST_PROXIES]

    def _students(
        self, fitted: Fitted[Blend], proxied: Sequence[BagResult[Blend]], resources: Resources
    ) -> Entry:
        """Train the compact model as bag 0, and then as many proxies as time allows."""
        weighted = [each.candidate.settings for each in self.entries if each.weight]
        crosses = max(each.get("category_crosses", 0) for each in weighted)
        settings = _SETTINGS | (_FOR_MANY_ROWS if len(self.plan.train) >= _MANY_ROWS else {})
        candidate = Candidate("node", settings | {"category_crosses": crosses}, name=COMPACT)
        teachers = [(fitted.bags, self.plan.train, self._columns_of(None))]
        teachers += [([f.model], f.job.train, self._columns_of(f.job.fold)) for f in proxied]
        jobs = [self._lesson(fitted, *teacher, number) for number, teacher in enumerate(teachers)]
        resources.monitor.expect(1)
        monitor = resources.monitor.of_member(COMPACT)
        own = replace(resources, deadline=resources.deadline.apart(), monitor=monitor)
        plan = FitPlan(self.plan.schema, jobs[0].train, jobs, jobs[0], own)
        plan = replace(plan, directions=self.plan.directions)
        fitter, bags = bagging.fit_family(self.family_for(candidate), plan)
        resources.monitor.finish_job(COMPACT)
        by_number = {bag.job.fold: bag for bag in bags}
        return Entry(candidate, "trained", weight=1.0, bags=by_number, fitter=fitter)

    def _columns_of(self, fold: int | None) -> SearchedColumns:
        """Return the searched columns that one fold's blend has, or the commonest of all folds."""
        bags = [bag for entry in self.entries if entry.weight for bag in entry.bags.values()]
        own = [bag.job.columns for bag in bags if bag.job.columns and fold in (None, bag.job.fold)]
        return SearchedColumns.commonest(own)

    def _lesson(
        self,
        fitted: Fitted[Blend],
        teacher: Sequence[Blend],
        sample: Sample,
        columns: SearchedColumns,
        number: int,
    ) -> BagJob[Any]:
        """Return the job of learning a teacher's outputs, for its own rows and recombined ones."""
        task, seed, layout = fitted.task, seed_of(fitted.seed, 1000 + number), sample.table.layout
        wanted = min(_MOST_RECOMBINED, _RECOMBINED_PER_ROW * len(sample))
        room = _MOST_CELLS / max(layout.n_columns, task.n_outputs)
        count = int(
            max(_FEWEST_RECOMBINED, min(wanted, room, _RECOMBINED_PER_SECOND * self.seconds))
        )
        made = recombined_rows(sample, count, _SWAPPED_SHARE, np.random.default_rng(seed))
        real = sample.thinned(min(_MOST_REAL, 2 * count))
        own = real.table.take(real.rows)
        table = Table(np.r_[made.numbers, own.numbers], np.r_[made.codes, own.codes], layout)
        raw = predict_raw(teacher, table) / fitted.temperature
        weight = np.r_[np.ones(count, np.float32), real.weight]
        rows = Sample(table, np.arange(len(table)), task.loss.link.to_mean(raw), weight)
        rows = rows.take(np.r_[_plausible(raw[:count], raw[count:]), count : len(table)])
        checked = np.arange(len(rows)) < _CHECKED_SHARE * (len(rows) - len(real))
        distance = BlendDistance(task, raw[rows.rows[checked]])
        if isinstance(task, Regression) and not task.has_log_link:
            task = replace(task, loss=SquaredError())  # the targets are quantiles already
        job = BagJob[Any](
            task, rows.take(~checked), rows.take(checked), distance.score, seed, number
        )
        # Recombining repeats each cell, so a value of one row would pass for one that three share.
        return replace(job, real_rows=sample, columns=columns)

    def _judge(
        self,
        raw: Floats,
        scored: Sequence[BagResult[Blend]],
        proxied: Sequence[BagResult[Blend]],
        fitted: Fitted[Blend],
    ) -> tuple[float, float]:
        """Return the proxies' score, and their loss over the blend's on the same rows."""
        task, sample = fitted.task, held_out_rows([each.job for each in scored])
        of_blend = bagging.out_of_fold(proxied, *raw.shape)
        own, theirs = (each[sample.rows] / fitted.temperature for each in (raw, of_blend))
        loss, before = (task.error(task.respond(each), sample) for each in (own, theirs))
        ratio = loss / before if before else 1.0
        if ratio > _NOTABLE_LOSS:
            warn(
                f"The compact model's loss is {ratio - 1:.1%} above the blend's, on "
                f"{len(sample):,} held-out rows. Give the fit more time, or leave out compact.",
                CompactWarning,
            )
        return self.score_on(sample)(own), ratio


def _plausible(made: Floats, real: Floats) -> Ints:
    """Choose the recombined rows whose outputs are not far beyond those of any real row.

    A row that parts two close columns can get a wild output, which would drown the lesson.
    """
    excess = np.abs(made - made.clip(real.min(), real.max())).max(axis=1)
    count = max(_FEWEST_PLAUSIBLE, np.count_nonzero(excess <= np.ptp(real)))
    return np.sort(np.argsort(excess, kind="stable")[:count])


def _with_trend(student: BagModel, teacher: Sequence[Blend], fitted: Fitted[Blend]) -> Blend:
    """Trees are flat beyond the training range, so a regression keeps its teacher's trend there."""
    parts = [Part(COMPACT, "node", fitted.temperature, student.lighter_forms()[0])]
    for part in (part for blend in teacher for part in blend.parts):
        if fitted.task.kind == "regression" and isinstance(part.member, Trending):
            return Blend([*parts, Part(TREND, part.family, 1.0, part.member.trend())])
    return Blend(parts)


def _scored(proxy: Blend, fold: BagResult[Blend]) -> BagResult[Blend]:
    valid = fold.job.valid
    assert valid is not None
    return replace(fold, model=proxy, raw=predict_raw([proxy], valid.table, valid.rows))


def _having_taught(entry: Entry) -> Entry:
    return replace(entry, weight=0.0, kept={}, status="distilled") if entry.weight else entry
