"""NODE with monotone or additive trees.

They stay as boosting grew them, with one column and a hard cut for each question. Soft gates would
let rounding break a constraint, and would not fit in a table.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.boosting import pairs
from tabgrove.boosting.booster import Boosting, HardTrees, boost, count_bins, rows_to_boost
from tabgrove.errors import InputError
from tabgrove.fitting.family import FitPlan, Fitter
from tabgrove.fitting.jobs import BagJob
from tabgrove.inputs.bins import Cuts
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.losses.objective import best_constant
from tabgrove.node import buffers
from tabgrove.node.settings import NODESettings
from tabgrove.node.sparse import SparseLayer, SparseNODE
from tabgrove.node.terms import Terms
from tabgrove.storage.state import State

_ADDITIVE_DEPTH = 4
_FOR_SOFT_TREES_ONLY = (
    "init", "n_layers", "choice", "loss_fn", "metrics", "callbacks", "data_parallel",
)  # fmt: skip
_TREES, _ADDITIVE_TREES, _UNVALIDATED_TREES = 1000, 4000, 300
_PATIENCE, _ADDITIVE_PATIENCE = 80, 200
# The shares of the trees with random cuts. Effects are mostly smooth, and greedy cuts chase noise.
_RANDOM_SHARE, _RANDOM_SINGLES, _RANDOM_PAIRS = 0.5, 0.95, 0.7
_SCOUTING_TREES, _SCOUTING_RATE = 300, 0.3
_MOST_PAIRED_LEVELS = 256
_SHARPNESS, _LEAST_MARGIN = 1e30, 1e-20
_FLOAT32_BITS = 24


def fitter(settings: NODESettings, plan: FitPlan[SparseNODE]) -> Fitter[SparseNODE]:
    _refuse_soft_settings(settings, is_warm=plan.previous is not None)
    recipe = _Recipe.of(settings, plan)
    if recipe.terms is not None and settings.max_interaction == 2 and settings.n_interactions:
        scout = replace(recipe, n_trees=_SCOUTING_TREES, rate=_SCOUTING_RATE)
        job = replace(plan.pilot, train=plan.pilot.train.thinned(pairs.MOST_ROWS))
        chosen = _Fit(scout, job).best_pairs(settings.n_interactions)
        recipe = replace(recipe, terms=replace(recipe.terms, pairs=chosen))
    resolved = {"n_trees": recipe.n_trees, "boosting_rate": recipe.rate}
    return Fitter(recipe.fit, resolved, recipe.terms)


def _refuse_soft_settings(settings: NODESettings, *, is_warm: bool) -> None:
    usual = NODESettings()
    names = [*_FOR_SOFT_TREES_ONLY, *["category_crosses"] * bool(settings.max_interaction)]
    given = [name for name in names if getattr(settings, name) != getattr(usual, name)]
    if given := given + ["warm_start or partial_fit"] * is_warm:
        raise InputError(
            "With monotonic_cst or max_interaction, NODE has one layer of boosted hard trees and "
            f"no epochs, so it cannot take {' or '.join(given)}. Leave that out."
        )


@dataclass(frozen=True)
class _Recipe:
    settings: NODESettings
    n_trees: int  # at most; for the single columns, and again for the pairs
    rate: float
    directions: Ints | None  # by number slot
    terms: Terms | None  # if the model is additive

    @classmethod
    def of(cls, settings: NODESettings, plan: FitPlan[SparseNODE]) -> Self:
        n_rows, terms = len(plan.train), None
        if settings.max_interaction:
            n_bands = count_bins(n_rows) if settings.n_bands == "auto" else settings.n_bands
            terms = Terms.without_pairs(plan.train, n_bands)
        usual = _UNVALIDATED_TREES if not plan.validated else _ADDITIVE_TREES if terms else _TREES
        n_trees = usual if settings.n_trees == "auto" else settings.n_trees
        rate = min(max(0.05 * (n_rows / 5000) ** 0.25, 0.03), 0.15)
        rate *= 2 if terms else 1  # a tree of one column with random cuts does little
        if settings.n_trees != "auto":  # fewer trees must each do more
            rate = min(0.5, rate * math.sqrt(_TREES / n_trees))
        rate = round(rate, 4) if settings.boosting_rate == "auto" else settings.boosting_rate
        return cls(settings, n_trees, rate, plan.directions, terms)

    def fit(self, job: BagJob[SparseNODE]) -> SparseNODE:
        return _Fit(self, job).run()


class _Fit:
    def __init__(self, recipe: _Recipe, job: BagJob[SparseNODE]) -> None:
        self.recipe, self.job, self.rng = recipe, job, np.random.default_rng(job.seed)
        settings, self.objective = recipe.settings, job.task.objective()
        encoder = InputEncoder.fit(
            job.real_rows or job.train,
            None,
            max_columns=settings.max_columns,
            largest_cross=settings.category_crosses,
        )
        self.encoder = replace(encoder, numbers=encoder.numbers.with_medians())
        rows = job.train.with_inputs(job.training_inputs(self.encoder, self.rng))
        self.rows = rows_to_boost(rows, self.rng)
        self.held_out = None if job.valid is None else self.encoder.transform_rows(job.valid)
        self.bias = best_constant(self.objective, self.rows)
        self.slots = self.encoder.source_slots(job.train.table.layout)
        self.present, self.groups = np.unique(self.slots, return_inverse=True)
        self.effort: State = dict(job.effort or {})

    def run(self) -> SparseNODE:
        terms = self.recipe.terms
        has_pairs = terms is not None and len(terms.pairs) > 0
        trees = self._first_trees(time_share=0.5 if has_pairs else 1)
        if terms is not None and (partners := self._partners(terms.pairs)).any():
            edges = [terms.edges_in_pairs(slot) for slot in self.encoder.numbers.slots]
            trees = trees.followed_by(self._boosted("pair trees", 1, partners, edges, trees))
        return self._model(trees)

    def best_pairs(self, count: int) -> Ints:
        assert self.recipe.terms is not None
        trees = self._first_trees(time_share=1)
        uses = np.bincount(trees.columns.ravel(), minlength=len(self.slots))
        ranked = np.argsort(-uses, kind="stable")
        n_cells = np.array([len(each) for each in self.recipe.terms.shares])[self.slots[ranked]]
        ranked = ranked[n_cells <= _MOST_PAIRED_LEVELS + 2]
        raw = self.bias + self._outputs(trees, self.rows.inputs)
        return pairs.best_pairs(self.objective, self.rows, raw, self.slots, ranked, count)

    def _first_trees(self, time_share: float) -> HardTrees:
        if (terms := self.recipe.terms) is None:
            return self._boosted("trees", time_share)
        edges = [terms.edges[slot] for slot in self.encoder.numbers.slots]
        return self._boosted("trees", time_share, np.eye(len(self.present), dtype=bool), edges)

    def _partners(self, chosen: Ints) -> Array:
        partners = np.zeros((len(self.present), len(self.present)), bool)
        for pair in np.searchsorted(self.present, chosen[np.isin(chosen, self.present).all(1)]):
            partners[np.ix_(pair, pair)] = True
        return partners

    def _boosted(
        self,
        stage: str,
        time_share: float,
        partners: Array | None = None,
        edges: list[Floats] | None = None,
        earlier: HardTrees | None = None,
    ) -> HardTrees:
        recipe, job, directions = self.recipe, self.job, np.zeros(len(self.slots), np.int64)
        if recipe.directions is not None:  # a number's flag for "missing" stays free
            directions[: len(self.encoder.numbers.slots)] = recipe.directions[
                self.encoder.numbers.slots
            ]
        plan = Boosting(
            most_trees=self.effort.get(stage, recipe.n_trees),
            fewest_trees=1,
            depth=recipe.settings.depth,
            rate=recipe.rate,
            n_bins=count_bins(len(self.rows.inputs)),
            random_share=_RANDOM_SHARE,
            patience=_PATIENCE,
            directions=directions,
            groups=self.groups.astype(np.int64),
            partners=partners,
        )
        if recipe.terms is not None:
            plan = _for_effects(plan, of_pairs=earlier is not None)
        trees = boost(
            self.rows,
            self.bias,
            self.objective,
            plan,
            x_valid=self.held_out,
            score=job.score,
            rng=self.rng,
            deadline=job.deadline.share(time_share).branch(stage),
            record=lambda n_trees, score: job.record(stage, n_trees, math.nan, score),
            bins=None if edges is None else self._bins(edges, plan.n_bins),
            earlier=None if earlier is None else partial(self._outputs, earlier),
        )
        self.effort[stage] = len(trees.leaves)
        return trees

    def _bins(self, edges: list[Floats], n_bins: int) -> Cuts:
        """Numbers are cut at the shared edges, and the other inputs where this bag's rows say."""
        cuts = [own if len(own) else np.full(1, np.finfo(np.float32).max / 2) for own in edges]
        cuts += Cuts.fit(self.rows.inputs[:, len(edges) :], n_bins).places
        return Cuts(cuts, [np.zeros(len(own)) for own in cuts])

    def _outputs(self, trees: HardTrees, inputs: Floats) -> Floats:
        raw = self._model(trees).run(buffers.packed_rows(inputs))
        return buffers.unpacked_rows(raw, len(inputs)) - self.bias

    def _model(self, trees: HardTrees) -> SparseNODE:
        scale = float(trees.leaves.std()) or 1e-3
        layer = _hard_layer(replace(trees, leaves=trees.leaves / scale), self.encoder.n_inputs)
        return SparseNODE(self.encoder, [layer], self.bias, scale, self.effort)


def _for_effects(plan: Boosting, *, of_pairs: bool) -> Boosting:
    plan = replace(plan, depth=min(plan.depth, _ADDITIVE_DEPTH), penalty=1, column_share=0.3)
    share = _RANDOM_PAIRS if of_pairs else _RANDOM_SINGLES
    return replace(plan, random_share=share, patience=_ADDITIVE_PATIENCE)


def _hard_layer(trees: HardTrees, n_inputs: int) -> SparseLayer:
    """The leaves are put on a grid, on which float32 adds them exactly and in any order."""
    largest_sum = np.abs(trees.leaves).max(axis=(1, 2)).sum(dtype=np.float64)
    grid = 2.0 ** (math.ceil(math.log2(4 * largest_sum + 1)) - _FLOAT32_BITS)
    cuts = trees.thresholds.ravel().astype(np.float32)
    return SparseLayer(
        n_inputs=n_inputs,
        offsets=np.arange(len(cuts) + 1, dtype=np.int32),
        columns=trees.columns.ravel().astype(np.int32),
        weights=np.ones(len(cuts), np.float32),
        # A gate is half open at its threshold, but a value at the cut belongs below it.
        thresholds=cuts + np.maximum(np.spacing(np.abs(cuts)), np.float32(_LEAST_MARGIN)),
        sharpness=np.full(len(cuts), _SHARPNESS, np.float32),
        leaves=(np.round(trees.leaves / grid) * grid).astype(np.float32),
        alpha=1.5,
    )
