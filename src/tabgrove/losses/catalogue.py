"""The list of all losses, by which they are found from a setting, a model file or a kernel."""

from collections.abc import Callable
from dataclasses import fields

from tabgrove.arrays import Floats
from tabgrove.losses.base import Derivatives, Loss, LossSettings, NumberLoss
from tabgrove.losses.classes import Logistic, Softmax
from tabgrove.losses.deviances import Gamma, Poisson, Tweedie
from tabgrove.losses.ranking import Listwise
from tabgrove.losses.robust import AbsoluteError, Huber, Pinball
from tabgrove.losses.squared import SquaredError
from tabgrove.runtime.kernels import helper
from tabgrove.storage.state import State, require

REGRESSION_LOSSES = (SquaredError, AbsoluteError, Huber, Poisson, Tweedie, Gamma, Pinball)
LOSS_SETTINGS = tuple(field.name for field in fields(LossSettings))
_NUMBER_LOSSES: dict[str, type[NumberLoss]] = {
    loss.name: loss for loss in (*REGRESSION_LOSSES, Listwise)
}
_ALL: dict[str, type[Loss]] = {**_NUMBER_LOSSES, Logistic.name: Logistic, Softmax.name: Softmax}
SCORE_MEANINGS = {loss.score_name: loss.meaning for loss in _ALL.values()}
_STORED_PARAMETERS = {field.name for loss in _ALL.values() for field in fields(loss)}

# A kernel knows a loss by the position of its derivatives in this list.
DERIVATIVES = list(dict.fromkeys(loss.derivatives for loss in (Logistic, *REGRESSION_LOSSES)))


def chosen_loss(settings: LossSettings, units: Floats) -> NumberLoss:
    """Return the loss that the settings name, for targets that are divided by `units`."""
    return _NUMBER_LOSSES[settings.loss].chosen(settings, units)


def with_loss_restored(state: State) -> State:
    """Return a task's stored fields, with a `Loss` in place of its name and its parameters."""
    require(state["loss"] in _ALL, "the loss is unknown")
    kind = _ALL[state["loss"]]
    loss = kind(**{field.name: state[field.name] for field in fields(kind)})
    return {name: state[name] for name in state.keys() - _STORED_PARAMETERS} | {"loss": loss}


def _dispatch_from(position: int) -> Callable[[int, Floats, Floats, float, bool], Derivatives]:
    """Compile a chain of tests for the losses from that position on.

    A kernel cannot index a list of functions. One kernel for all losses is compiled only once.
    """
    own, is_last = DERIVATIVES[position], position == len(DERIVATIVES) - 1
    later = None if is_last else _dispatch_from(position + 1)

    @helper
    def dispatch(kind: int, raw: Floats, y: Floats, value: float, wants_loss: bool) -> Derivatives:
        if later is not None and kind != position:
            return later(kind, raw, y, value, wants_loss)
        return own(raw, y, value, wants_loss)

    return dispatch


derivatives_of = _dispatch_from(0)
