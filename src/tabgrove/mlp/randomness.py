"""What is drawn at random in the MLP's training, alike for the kernels and for torch."""

from itertools import pairwise

import numpy as np

from tabgrove.arrays import Arrays, Floats
from tabgrove.neural.lookup import Lookups

NOISE_STARTS = 2**16
_WAVES = 1.5


def initial_weights(
    lookups: Lookups, n_members: int, sizes: list[int], bias: Floats, rng: np.random.Generator
) -> Arrays:
    """`sizes` are those of the hidden layers, and `bias` is that of the outputs."""
    weights = lookups.initial_weights(rng, waves=_WAVES, prefix="embeddings.")
    weights["scales"] = np.ones((n_members, 1, len(lookups.sources)), np.float32)
    gains = [1.0, *[1.5] * (len(sizes) - 1), 0.1]
    for layer, (n_in, n_out) in enumerate(pairwise([len(lookups.sources), *sizes, len(bias)])):
        matrices = rng.normal(0, gains[layer], (n_members, n_out, n_in))
        weights[f"weights.{layer}"] = matrices.astype(np.float32)
        weights[f"biases.{layer}"] = np.zeros((n_members, n_out, 1), np.float32)
    weights[f"biases.{len(sizes)}"] += bias[:, None]
    return weights


def dropout_pattern(dropout: float, size: int) -> Floats:
    """Return the factors from which a layer takes `size`, from one of `NOISE_STARTS` places.

    Drawing them afresh at every step would cost more than the layer.
    """
    kept = np.random.default_rng(0).random(size + NOISE_STARTS) >= dropout
    return (kept / (1 - dropout)).astype(np.float32)
