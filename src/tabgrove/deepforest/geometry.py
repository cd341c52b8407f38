"""Where the windows of a scan lie. A sequence is an image of one row; channels come last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tabgrove.arrays import Array, Ints
from tabgrove.deepforest.instances import Windows
from tabgrove.deepforest.settings import ScanSettings
from tabgrove.errors import InputError
from tabgrove.storage.state import State, require

_SHARES = (1 / 16, 1 / 8, 1 / 4)  # of a row's cells in a window, as in the paper
_WINDOWS_IN_ALL = 500_000  # few rows can afford many windows each, and need their votes
_WINDOWS_PER_ROW = (512, 1024)
_MOST_POOLS = 49


@dataclass(frozen=True)
class Grain:
    """One size of window. Sizes are (height, width), in pixels."""

    shape: Sequence[int]
    n_channels: int
    window: Sequence[int]
    stride: int
    pool: int  # windows that are averaged, along each axis

    @cached_property
    def counts(self) -> list[int]:
        return _counts(self.shape, self.window, self.stride)

    @cached_property
    def offsets(self) -> Ints:
        pixels = np.arange(self.window[0])[:, None] * self.shape[1] + np.arange(self.window[1])
        cells = pixels[:, :, None] * self.n_channels + np.arange(self.n_channels)
        return cells.ravel().astype(np.int32)

    @cached_property
    def positions(self) -> Ints:
        """The last window is moved back to end at the edge, so that no cell is passed over."""
        tops, lefts = (
            np.minimum(np.arange(count) * self.stride, side - size)
            for count, side, size in zip(self.counts, self.shape, self.window, strict=True)
        )
        return ((tops[:, None] * self.shape[1] + lefts) * self.n_channels).ravel().astype(np.uint32)

    @cached_property
    def pools(self) -> Ints:
        down, across = (np.arange(count) // self.pool for count in self.counts)
        return (down[:, None] * (across[-1] + 1) + across).ravel().astype(np.uint32)

    @property
    def n_pools(self) -> int:
        return int(self.pools[-1]) + 1

    def describe(self) -> dict[str, object]:
        sizes = {"stride": self.stride, "pool": self.pool, "pools": self.n_pools}
        return {"window": list(self.window), **sizes}

    def windows(self, images: Array) -> Windows:
        return Windows(images, self.offsets, self.positions, self.pools)

    @classmethod
    def from_state(cls, state: State, n_cells: int) -> Self:
        grain = cls(**state)
        sizes = [*grain.shape, *grain.window, grain.n_channels, grain.stride, grain.pool]
        require(len(grain.shape) == len(grain.window) == 2, "a window is no rectangle")
        require(all(type(size) is int and size > 0 for size in sizes), "a window has no size")
        require(math.prod(grain.shape) * grain.n_channels == n_cells, "an image has another size")
        require(np.less_equal(grain.window, grain.shape).all(), "a window is too large")
        return grain


def image_shape(settings: ScanSettings) -> tuple[list[int], int]:
    """The one or two lengths of `input_shape`, and the number of channels."""
    given, n_channels = [int(side) for side in settings.input_shape or ()], int(settings.n_channels)
    if len(given) < 3:
        return given, n_channels
    if n_channels not in (1, given[2]):
        raise InputError(f"input_shape={tuple(given)} has other channels than n_channels says.")
    return given[:2], given[2]


def plan_grains(settings: ScanSettings, n_rows: int) -> list[Grain]:
    """From `input_shape`, `n_channels`, `windows`, `stride` and `pool`."""
    given, n_channels = image_shape(settings)
    shape, windows = [1, *given][-2:], settings.windows
    most_windows = np.clip(_WINDOWS_IN_ALL / n_rows, *_WINDOWS_PER_ROW)
    if isinstance(windows, str):
        n_axes = max(1, sum(side > 1 for side in shape))
        windows = list(
            dict.fromkeys(
                tuple(min(side, max(2, round(side * share ** (1 / n_axes)))) for side in given)
                for share in _SHARES
            )
        )
    grains = []
    for each in windows:
        sizes = [int(size) for size in ([each] * len(given) if np.ndim(each) == 0 else each)]
        if len(sizes) != len(given) or np.greater(sizes, given).any():
            raise InputError(
                f"windows has {each!r}, which does not fit in input_shape={tuple(given)}. "
                "Give a size for each axis, at most that axis's length."
            )
        window, stride, pool = [1, *sizes][-2:], settings.stride, settings.pool
        if stride == "auto":
            stride = 1
            while math.prod(_counts(shape, window, stride)) > most_windows:
                stride += 1
            stride = min(stride, max(window))
        if pool == "auto":
            pool, counts = 1, _counts(shape, window, stride)
            while math.prod(-(-count // pool) for count in counts) > _MOST_POOLS:
                pool += 1
        grains.append(Grain(shape, n_channels, window, int(stride), int(pool)))
    return grains


def _counts(shape: Sequence[int], window: Sequence[int], stride: int) -> list[int]:
    return [1 + -(-(side - size) // stride) for side, size in zip(shape, window, strict=True)]
