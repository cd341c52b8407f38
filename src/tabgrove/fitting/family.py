"""What a family must provide, and what it is told in return."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Protocol

from tabgrove.arrays import Ints
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.fitting.jobs import BagJob, FitBag, Resources
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import ColumnReader
from tabgrove.fitting.validation import Validation
from tabgrove.model.bags import Model
from tabgrove.model.fitted import Findings, Fitted, Loader
from tabgrove.runtime.clock import Deadline
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.storage.state import State
from tabgrove.table.schema import Schema
from tabgrove.table.table import Table
from tabgrove.targets.samples import Sample

PILOT_SHARE = 0.4  # of the time, at most, for the work that all bags share

# By setting: a list of choices, (low, high) or (low, high, "log").
SearchSpace = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class FitPlan(Generic[Model]):
    """What a family knows before its bags are fitted."""

    schema: Schema
    train: Sample  # all rows with any weight
    jobs: list[BagJob[Model]]
    pilot: BagJob[Model]  # the first job with a deadline of its own, for work that all bags share
    resources: Resources
    previous: Fitted[Model] | None = None  # for a warm start
    directions: Ints | None = None  # by number slot: 1 if raw outputs may only rise with it, or -1

    @property
    def validated(self) -> bool:
        return any(job.valid is not None for job in self.jobs)


@dataclass(frozen=True)
class Fitter(Generic[Model]):
    """A family's answer to a plan: the function that fits one bag, from any thread or machine."""

    fit_bag: FitBag[Model]
    resolved: State = field(default_factory=dict)  # what each "auto" setting came to
    findings: Findings | None = None


class View(NamedTuple):
    """A plot for the report, with words on how to read it."""

    title: str
    words: str
    draw: Callable[..., object]  # takes matplotlib's axes as `ax`
    height: float = 3.0  # inches


class Family(ColumnReader, Loader[Model], Protocol[Model]):
    """A method of learning, with its own settings. Only the abstract methods must be written."""

    search_space: ClassVar[SearchSpace] = {}
    validates_itself: ClassVar[bool] = False  # its bags come back `SelfValidated`
    can_be_monotone: ClassVar[bool] = False  # it keeps to a plan's `directions`, for every input
    stops_early: ClassVar[bool] = False  # on the held-out rows, which flatters their score a little
    cost: ClassVar[float] = 1.0  # its time with its defaults, roughly, over that of NODE

    @abstractmethod
    def fitter(self, plan: FitPlan[Model]) -> Fitter[Model]:
        """Resolve the settings, and do any work that all bags share."""

    @staticmethod
    @abstractmethod
    def to_onnx(model: Model, rows: RowValues) -> Value:
        """Add the raw outputs of one bag to an ONNX graph."""

    @staticmethod
    def settings_for(core_seconds: float, plan: FitPlan[Any]) -> State:
        """Return settings that fit the plan's bags into that time, if it cannot just stop."""
        return {}

    def trains_on_gpu(self) -> bool:
        return False

    def start_device(self) -> None:
        """In the process that will train, check and start the device that the settings name."""
        return

    def prepare(self, options: FitOptions) -> None:
        """Refuse settings that cannot work, and import what is slow, before the clock starts."""
        return

    def warm_up(self) -> None:
        """Load or compile the kernels, so that this does not eat into a time limit."""
        return

    def start_clock(self, time_limit: float | None) -> Deadline:
        return Deadline.after(time_limit)

    def has_own_loss(self) -> bool:
        """Tell whether it minimises something else than the task's loss."""
        return False

    def most_threads(self) -> int | None:
        """Return the number of threads beyond which a fit gets slower, if there is one."""
        return None

    def default_bags(self, n_rows: int) -> int:
        return 1

    def adjust_folds(self, validation: Validation, n_rows: int, memory: Checkpoint) -> Validation:
        """Return the folds to use in place of those that the options ask for.

        A choice that a resumed fit could make differently must be kept in `memory`.
        """
        return validation

    def attributes(self, fitted: Fitted[Model]) -> State:
        """Return what the estimator shows of a fit. Each name gets a trailing underscore."""
        return fitted.resolved

    def views(self, fitted: Fitted[Model], table: Table) -> Iterator[View]:
        """Yield the family's own plots of a model at work on some rows."""
        return iter(())
