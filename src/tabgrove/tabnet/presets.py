"""The settings in the appendix of Arik and Pfister (2021), and ours for sharp masks."""

from tabgrove.storage.state import State

_STEPS_PER_EPOCH = 100

_SHARED: State = {
    "n_d": 16,
    "n_a": 16,
    "gamma": 1.5,
    "n_shared": 2,
    "n_independent": 2,
    "mask_type": "sparsemax",
    "number_width": 0,
    "category_width": 1,
    "init": "glorot",
    "momentum_per": "batch",
    "lr_schedule": "exponential",
    "steps_per_epoch": _STEPS_PER_EPOCH,
    "patience": None,
    "validation": 0.1,
    "weight_decay": 0.0,
    "averaging": None,
    "scaling": None,
    "max_columns": None,
    "n_bags": 1,
}


def _training(
    *, steps: int, batch: int, ghost: int, m_b: float, rate: float, decay: float, every: int
) -> State:
    """Turn the paper's terms into settings. Its m_B is the share that old statistics keep."""
    return _SHARED | {
        "max_epochs": steps // _STEPS_PER_EPOCH,
        "batch_size": batch,
        "virtual_batch_size": ghost,
        "momentum": round(1 - m_b, 2),
        "learning_rate": rate,
        "decay_rate": decay,
        "decay_steps": every,
    }


_COVERTYPE = _training(
    steps=130_000, batch=16384, ghost=512, m_b=0.7, rate=0.02, decay=0.95, every=500
)
_POKER = _training(steps=50_000, batch=4096, ghost=1024, m_b=0.95, rate=0.01, decay=0.95, every=500)
_ADULT = _training(steps=7700, batch=4096, ghost=128, m_b=0.98, rate=0.02, decay=0.4, every=2500)
_SYN = _training(steps=4000, batch=3000, ghost=100, m_b=0.7, rate=0.02, decay=0.7, every=200)
# With the paper's one feature a category and no decay, the network does not find the rules.
_CARDS: State = {
    "column_kinds": dict.fromkeys(range(10), "category"),
    "category_width": 16,
    "weight_decay": 0.3,
    "patience": 15,
}
# Few steps leave none idle to look at noise, and strong decay drops what the output does not need.
_SHARP: State = {
    "n_d": 32,
    "n_steps": 2,
    "gamma": 2.0,
    "lambda_sparse": 0.01,
    "weight_decay": 1.0,
    "patience": 30,
}

PRESETS: dict[str, State] = {
    "paper": _COVERTYPE | {"n_d": 64, "n_a": 64, "n_steps": 5, "lambda_sparse": 1e-4},
    "paper-poker": _POKER | _CARDS | {"n_steps": 4, "lambda_sparse": 1e-6},
    "paper-adult": _ADULT | {"n_steps": 5, "lambda_sparse": 1e-4},
    "paper-syn": _SYN | {"n_steps": 5, "lambda_sparse": 0.005},  # Syn4 to Syn6
    "paper-syn1": _SYN | {"n_steps": 4, "gamma": 2.0, "lambda_sparse": 0.02},
    "paper-syn2": _SYN | {"n_steps": 4, "gamma": 2.0, "lambda_sparse": 0.01},  # and Syn3
    "sharp-masks": _SHARP,
}
