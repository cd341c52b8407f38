"""What every kind of derived input provides, and how a fold's members share what they learn."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, Self, TypeVar, cast

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.storage.state import State
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample

Settings = ParamSpec("Settings")
Learned = TypeVar("Learned")


class DerivedInputs(Protocol):
    """Some neighbouring columns of a model's inputs, as learned from a fold's training rows.

    Each kind also has a function that learns it from a `Sample`, and a `from_state`.
    """

    @property
    def width(self) -> int:
        """The number of inputs."""

    @property
    def nanoseconds_per_row(self) -> float:
        """A guess at what `fill` takes, by which the blend prunes."""

    def fill(self, table: Table, inputs: Floats, first: int) -> None:
        """Write the inputs of any rows into the zeroed columns of `inputs` from `first` on."""

    def hide_targets(self, sample: Sample, own: Floats, rng: np.random.Generator) -> None:
        """Redo those of the training rows' `own` inputs that their own targets went into."""

    def source_slots(self, layout: Layout) -> list[tuple[int, ...]]:
        """List the slots that each input is made from. Codes are counted on from the numbers."""

    def rounded(self) -> Self:
        """Return a copy that takes less room in a file, and gives almost the same inputs."""

    def to_onnx(self, rows: RowValues) -> list[Value]:
        """Return the nodes that compute what `fill` does, when they are put side by side."""

    def to_state(self) -> State: ...


def once_per_fold(
    learn: Callable[Concatenate[Sample, Settings], Learned],
) -> Callable[Concatenate[Sample, Settings], Learned]:
    """Keep what a function learns with its sample, for the other members that train on that fold.

    The function must draw nothing at random, and nobody may change its result.
    """

    @wraps(learn)
    def shared(sample: Sample, /, *args: Settings.args, **kwargs: Settings.kwargs) -> Learned:
        key: Hashable = (learn.__qualname__, args, tuple(kwargs.items()))
        if key not in sample.learned:  # two threads may both learn it, with the same result
            sample.learned[key] = learn(sample, *args, **kwargs)
        return cast(Learned, sample.learned[key])

    return shared
