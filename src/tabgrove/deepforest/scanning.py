"""Multi-grained scanning: forests learn from windows, and describe a row by their class vectors."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.deepforest.forest import Forest, ForestPlan, Kind
from tabgrove.deepforest.geometry import Grain, plan_grains
from tabgrove.deepforest.holdout import Holdout
from tabgrove.deepforest.instances import MOST_FEATURES, Columns
from tabgrove.deepforest.objective import holdout_of, targets_of, vector_size
from tabgrove.deepforest.settings import ScanSettings
from tabgrove.errors import InputError
from tabgrove.inputs.bins import Binner, Binning
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.memory import require_memory
from tabgrove.storage.state import State, require
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task

SCAN_KINDS: tuple[Kind, ...] = ("random", "completely-random")
# More windows make a better tree, and larger leaves keep it as small as one from fewer.
_WINDOWS_PER_ROW, _FEWEST_WINDOWS, _MOST_WINDOWS = 32, 50_000, 2_000_000
_WINDOWS_PER_FOREST = 100_000_000
_MOST_LEAVES = 120_000
_BINNED_CELLS = 1_000_000


@dataclass(frozen=True)
class ScanPlan:
    grains: list[Grain]
    forest: ForestPlan
    n_folds: int | None
    binning: Binning

    @classmethod
    def of(cls, settings: ScanSettings, n_rows: int) -> Self:
        n_trees = 100 if n_rows < 2000 else 50
        n_trees = n_trees if settings.scan_trees == "auto" else settings.scan_trees
        n_folds = None if settings.n_folds == "auto" else settings.n_folds
        grains, n_windows = plan_grains(settings, n_rows), settings.max_windows
        if n_windows == "auto":
            affordable = min(_WINDOWS_PER_FOREST // (n_trees * (n_folds or 1)), _MOST_WINDOWS)
            n_windows = max(min(_WINDOWS_PER_ROW * n_rows, affordable), _FEWEST_WINDOWS)
        if (leaf := settings.scan_min_samples_leaf) == "auto":
            in_all = n_rows * max(len(grain.positions) for grain in grains)
            leaf = max(FEWEST_ROWS, min(n_windows or in_all, in_all) // _MOST_LEAVES)
        forest = ForestPlan(
            n_trees=n_trees,
            max_depth=settings.scan_max_depth,
            min_samples_leaf=leaf,
            most_instances=n_windows,
        )
        return cls(grains, forest, n_folds, Binning(settings.n_bins, settings.binning))

    def n_features(self, n_outputs: int) -> list[int]:
        return [len(SCAN_KINDS) * grain.n_pools * n_outputs for grain in self.grains]

    def require_room(self, n_rows: int, n_outputs: int, bytes_per_feature: int) -> None:
        widths, first = self.n_features(n_outputs), self.grains[0]
        if n_rows * np.prod(first.shape) * first.n_channels >= 2**32:
            raise InputError("Scanning reads at most 2**32 cells. Use fewer rows, or smaller ones.")
        if max(widths) >= MOST_FEATURES // 2:
            raise InputError(f"A grain would give {max(widths):,} features. Raise stride or pool.")
        vectors = n_rows * (sum(widths) * bytes_per_feature + max(widths) * 4)
        most = self.forest.most_instances or np.inf
        instances = sum(min(n_rows * len(grain.positions), most) for grain in self.grains)
        n_trees = len(SCAN_KINDS) * self.forest.n_trees * (self.n_folds or 1)
        leaves = 0.6 * instances * n_trees / self.forest.min_samples_leaf
        trees = leaves * (12 + 4 * n_outputs * (self.forest.min_samples_leaf > 1))
        remedy = "Raise stride or pool" if vectors > trees else "Lower max_windows or scan_trees"
        require_memory(vectors + trees, "Scanning", f"{remedy}, or give fewer windows.")


@dataclass(frozen=True)
class Scan:
    channels: Binner  # one feature per channel: a window must read the same bins everywhere
    grains: list[Grain]
    forests: list[list[Forest]]  # by grain
    n_folds: int | None

    @classmethod
    def fit(
        cls, plan: ScanPlan, task: Task, sample: Sample, seed: int, deadline: Deadline
    ) -> tuple[Self, Holdout]:
        pixels = sample.own_table().numbers.reshape(-1, plan.grains[0].n_channels)
        scan = cls(Binner.fit(pixels, plan.binning, mirror=False), plan.grains, [], plan.n_folds)
        images, targets = scan.images(sample.own_table()), targets_of(task, sample)
        holdout = holdout_of(task, sample, plan.n_folds, seed)
        rng, left = np.random.default_rng(seed), len(plan.grains) * len(SCAN_KINDS)
        for grain in plan.grains:
            scan.forests.append([])
            for kind in SCAN_KINDS:
                forest = Forest.grow(
                    replace(plan.forest, kind=kind), grain.windows(images), targets, holdout,
                    int(rng.integers(2**31)), deadline.share(1 / left),
                )  # fmt: skip
                scan.forests[-1].append(forest)
                left -= 1
        return scan, holdout

    def vectors(self, table: Table, holdout: Holdout | None = None) -> Iterator[list[Floats]]:
        """For each grain in turn, each forest's [rows, pools * outputs]."""
        images = self.images(table)
        for grain, forests in zip(self.grains, self.forests, strict=True):
            found = [forest.predict(grain.windows(images), holdout) for forest in forests]
            yield [each.reshape(len(table), grain.n_pools * each.shape[2]) for each in found]

    def images(self, table: Table) -> Array:
        n_cells = len(table.layout.number_sources)
        images, step = np.empty((len(table), n_cells), np.uint8), 1 + _BINNED_CELLS // n_cells
        for start in range(0, len(table), step):
            pixels = table.numbers[start : start + step].reshape(-1, len(self.channels))
            bins = self.channels.transform(pixels).T
            images[start : start + step] = bins.reshape(-1, n_cells)
        return images

    def to_state(self) -> State:
        return {
            "channels": self.channels.to_state(),
            "n_folds": self.n_folds,
            "grains": [asdict(grain) for grain in self.grains],
            "forests": [[forest.to_state() for forest in each] for each in self.forests],
        }

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        grains = [Grain.from_state(each, len(layout.number_sources)) for each in state["grains"]]
        channels = Binner.from_state(state["channels"], grains[0].n_channels)
        require(len(channels) == grains[0].n_channels, "a channel is absent")
        forests = [
            [Forest.from_state(each, int(grain.offsets[-1]) + 1, n_outputs) for each in own]
            for grain, own in zip(grains, state["forests"], strict=True)
        ]
        require(all(len(own) == len(SCAN_KINDS) for own in forests), "a forest is absent")
        require(all(f.quantile is None for own in forests for f in own), "a forest is wrong")
        return cls(channels, grains, forests, state["n_folds"])


@dataclass(frozen=True)
class ScanEncoder:
    """A scan as the cascade's grains. It has the methods of `TableEncoder`."""

    scan: Scan
    binners: list[list[Binner]]  # by grain and forest

    @classmethod
    def fit(
        cls, plan: ScanPlan, task: Task, sample: Sample, seed: int, deadline: Deadline
    ) -> tuple[Self, list[Columns]]:
        plan.require_room(len(sample), vector_size(task), bytes_per_feature=3)
        scan, holdout = Scan.fit(plan, task, sample, seed, deadline)
        encoder, grains = cls(scan, []), []
        for vectors in scan.vectors(sample.own_table(), holdout):
            encoder.binners.append([Binner.fit(each, plan.binning) for each in vectors])
            grains.append(_binned(encoder.binners[-1], vectors))
        return encoder, grains

    @property
    def n_grains(self) -> int:
        return len(self.binners)

    def transform(self, table: Table, holdout: Holdout | None = None) -> list[Columns]:
        return list(map(_binned, self.binners, self.scan.vectors(table, holdout)))

    def width(self, grain: int) -> int:
        return sum(map(len, self.binners[grain]))

    def values_of(self, grain: int, columns: Columns) -> Any:
        parts = np.split(columns.dense, self._ends(grain))
        return np.hstack(list(map(Binner.values_of, self.binners[grain], parts)))

    def credit(self, grain: int, shares: Floats, layout: Layout) -> Floats:
        """A pool's importance goes to its windows, and within them where the forest split."""
        geometry, cells = self.scan.grains[grain], np.zeros(len(layout.number_sources))
        parts = np.split(shares, self._ends(grain))
        for forest, binner, part in zip(
            self.scan.forests[grain], self.binners[grain], parts, strict=True
        ):
            pools = np.bincount(binner.columns // len(forest.prior), part, geometry.n_pools)
            per_window = (pools / np.bincount(geometry.pools))[geometry.pools]
            for position, share in zip(geometry.positions, per_window, strict=True):
                cells[position : position + len(forest.gains)] += share * forest.shares
        return np.bincount(layout.number_sources, cells, layout.n_columns).astype(np.float64)

    def _ends(self, grain: int) -> Array:
        return np.cumsum([len(binner) for binner in self.binners[grain][:-1]])

    def to_state(self) -> State:
        binners = [[binner.to_state() for binner in each] for each in self.binners]
        return self.scan.to_state() | {"binners": binners}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        scan = Scan.from_state(state, layout, n_outputs)
        binners = [
            [Binner.from_state(each, grain.n_pools * n_outputs) for each in own]
            for grain, own in zip(scan.grains, state["binners"], strict=True)
        ]
        require(all(len(own) == len(SCAN_KINDS) for own in binners), "a forest's bins are absent")
        return cls(scan, binners)


def _binned(binners: list[Binner], vectors: list[Floats]) -> Columns:
    return Columns(np.concatenate(list(map(Binner.transform, binners, vectors))))
