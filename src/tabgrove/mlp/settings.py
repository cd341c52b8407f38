"""The MLP's settings, and what each costs."""

from dataclasses import dataclass
from typing import Literal

from tabgrove.neural.settings import TrainingSettings
from tabgrove.rules import AUTO, BELOW_ONE, NOT_NEGATIVE, whole
from tabgrove.settings import setting


@dataclass(kw_only=True, eq=False, repr=False)
class MLPSettings(TrainingSettings):
    """Several MLPs that share their embeddings and train as one network.

    Parameters
    ----------
    n_members : int or "auto", default="auto"
        MLPs per bag. Small ones add little time. "auto" is fewer for more rows; see `n_members_`.
    width : int or "auto", default="auto"
        Units per hidden layer. Time grows with its square.
    n_layers : int, default=3
    number_width : int or "auto", default="auto"
        Features that embed each number, piecewise-linearly. 0 passes it through.
    category_width : int, default=6
    dropout : float or "auto", default="auto"
    weight_decay : float or "auto", default="auto"
        Decoupled, on all but the biases.
    """

    n_members: int | Literal["auto"] = setting("auto", whole(1, 1024) | AUTO)
    width: int | Literal["auto"] = setting("auto", whole(1, 8192) | AUTO)
    n_layers: int = setting(3, whole(1, 64))
    number_width: int | Literal["auto"] = setting("auto", whole(0, 1024) | AUTO)
    category_width: int = setting(6, whole(1, 1024))
    dropout: float | Literal["auto"] = setting("auto", BELOW_ONE | AUTO)
    weight_decay: float | Literal["auto"] = setting("auto", NOT_NEGATIVE | AUTO)
