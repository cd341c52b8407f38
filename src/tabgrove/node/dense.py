"""NODE's weights as they are trained, and their way to and from the sparse form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tabgrove.arrays import Arrays, Floats
from tabgrove.errors import InputError
from tabgrove.neural.entmax_kernels import entmax_of
from tabgrove.node import buffers
from tabgrove.node.gates import gate_table
from tabgrove.node.settings import Recipe
from tabgrove.node.sparse import SparseLayer, SparseNODE

_NEVER_DROPPED = 0.02
_COLD = 20.0  # a logarithm; float32 cannot tell exp(-20) from nothing beside 1
_NEGLIGIBLE_SHIFT = 0.05  # how far the dropped weights together may move a gate's input


class DenseLayer(NamedTuple):
    """The tensors of an `ObliviousTrees`."""

    logits: Floats
    thresholds: Floats
    log_temperatures: Floats
    leaves: Floats

    @classmethod
    def among(cls, weights: Arrays, number: int = 0) -> "DenseLayer":
        return cls(*(weights[f"registered.{number}.{name}"] for name in cls._fields))

    def walking_pays(self, alpha: float) -> bool:
        sharpness = np.exp(-self.log_temperatures.clip(min=-80))  # it may have diverged
        return buffers.walking_pays(sharpness, gate_table(alpha)[1], self.leaves)

    def hardened(self) -> "DenseLayer":
        """Return the layer with one column to a selector, and gates that are open or shut."""
        is_other = np.arange(len(self.logits))[:, None] != self.logits.argmax(axis=0)
        cold = np.full_like(self.log_temperatures, -_COLD)
        return self._replace(logits=np.float32(-1e4) * is_other, log_temperatures=cold)


@dataclass(frozen=True)
class DenseNODE:
    """The numbers of a `TreeStack`."""

    layers: list[DenseLayer]
    bias: Floats
    scale: float

    @property
    def weights(self) -> Arrays:
        return {"bias": self.bias} | {
            f"registered.{number}.{name}": np.asarray(array, np.float32)
            for number, layer in enumerate(self.layers)
            for name, array in zip(layer._fields, layer, strict=True)
        }

    def with_weights(self, weights: Arrays) -> Self:
        return replace(self, layers=[DenseLayer.among(weights, i) for i in range(len(self.layers))])

    def in_force(self, recipe: Recipe) -> list[DenseLayer]:
        """Return the layers as they predict."""
        return [each.hardened() if recipe.choice == "hard-gumbel" else each for each in self.layers]


def blank_layers(
    recipe: Recipe, n_inputs: int, n_trees: list[int], n_outputs: int
) -> list[DenseLayer]:
    """Return layers of zeros in the shapes that the recipe asks for."""
    layers, earlier = [], 0
    for number, size in enumerate(n_trees, 1):
        outputs = n_outputs + (recipe.extra_outputs if number < len(n_trees) else 0)
        cap = earlier if recipe.max_layer_inputs is None else recipe.max_layer_inputs
        n_columns = n_inputs * (1 + recipe.mirror_inputs) + min(earlier, cap)
        selectors = (size * recipe.depth,)
        shapes = (n_columns, *selectors), selectors, selectors, (size, 2**recipe.depth, outputs)
        layers.append(DenseLayer(*(np.zeros(shape, np.float32) for shape in shapes)))
        earlier += size * outputs
    return layers


def warm_start(recipe: Recipe, model: SparseNODE) -> DenseNODE:
    """Return the weights that predict what `model` does."""
    n_inputs, n_trees = model.encoder.n_inputs, [len(layer.leaves) for layer in model.layers]
    signed = any((layer.weights < 0).any() for layer in model.layers)
    layers = blank_layers(recipe, n_inputs, n_trees, len(model.bias))
    n_mirrors = n_inputs * recipe.mirror_inputs
    wanted = [(len(new.logits) - n_mirrors, new.leaves.shape, recipe.alpha) for new in layers]
    found = [(old.n_inputs, old.leaves.shape, old.alpha) for old in model.layers]
    if wanted != found or len(found) != recipe.n_layers or signed > recipe.mirror_inputs:
        raise InputError(
            "warm_start cannot change depth, n_layers, choice, entmax_alpha, mirror_inputs, "
            "extra_outputs or max_layer_inputs. Restore them, or set warm_start=False."
        )
    for layer, old in zip(layers, model.layers, strict=True):
        selectors = np.zeros(layer.logits.shape)
        rows = old.columns + n_mirrors * ((old.weights < 0) | (old.columns >= n_inputs))
        selectors[rows, old.owners] = np.abs(old.weights)
        totals = np.maximum(selectors.sum(axis=0), 1e-12)  # under 1 where weights were dropped
        layer.logits[:] = logits_of(selectors / totals, recipe.alpha)
        layer.thresholds[:] = old.thresholds / totals
        layer.log_temperatures[:] = -np.log(np.maximum(old.sharpness * totals, 1e-30))
        layer.leaves[:] = old.leaves
    return DenseNODE(layers, model.bias, model.scale)


def in_turn(
    recipe: Recipe,
    layers: list[DenseLayer],
    some_inputs: Floats,
    before: Callable[[DenseLayer, Floats, int], None] = lambda *_: None,
) -> list[SparseLayer]:
    """Make each layer sparse, by what it sees of some training rows.

    `before` gets the layer, those inputs and the number of mirrored ones, and may change the layer.
    """
    found, earlier = list[SparseLayer](), some_inputs[:, :0]
    n_mirrored = some_inputs.shape[1] * recipe.mirror_inputs
    for layer in layers:
        n_skipped = earlier.shape[1] + some_inputs.shape[1] + n_mirrored - len(layer.logits)
        seen = np.hstack([some_inputs, earlier[:, n_skipped:]])
        before(layer, seen, n_mirrored)
        found.append(_to_sparse(layer, seen, n_mirrored, recipe.alpha))
        if layer is not layers[-1]:
            out = found[-1].run(buffers.packed_rows(seen), summed=False)
            earlier = np.hstack([earlier, buffers.unpacked_rows(out, len(seen))])
    return found


def _to_sparse(layer: DenseLayer, seen: Floats, n_mirrored: int, alpha: float) -> SparseLayer:
    """Keep the selectors' weights that are large enough to move a gate.

    `seen` are the layer's inputs for some training rows, without their mirrors. What a dropped
    weight adds on average joins the threshold.
    """
    shares, mirrors = entmax_of(layer.logits, alpha), slice(n_mirrored, 2 * n_mirrored)
    selectors = np.delete(shares.T, mirrors, axis=1)
    selectors[:, :n_mirrored] -= shares[mirrors].T
    sharpness, mean = np.exp(-layer.log_temperatures), seen.mean(axis=0)
    shifts = np.abs(selectors) * sharpness[:, None] * np.abs(seen - mean).max(axis=0)
    order = np.argsort(shifts, axis=1)
    running = np.cumsum(np.take_along_axis(shifts, order, 1) ** 2, axis=1)
    kept = np.empty(shifts.shape, bool)
    np.put_along_axis(kept, order, running > _NEGLIGIBLE_SHIFT**2, 1)
    kept |= np.abs(selectors) > _NEVER_DROPPED
    return SparseLayer(
        n_inputs=selectors.shape[1],
        offsets=np.r_[0, np.cumsum(kept.sum(axis=1))].astype(np.int32),
        columns=np.nonzero(kept)[1].astype(np.int32),
        weights=selectors[kept],
        thresholds=layer.thresholds - (selectors * ~kept * mean).sum(axis=1),
        sharpness=sharpness,
        leaves=layer.leaves,
        alpha=alpha,
    )


def logits_of(selectors: Floats, alpha: float) -> Floats:
    """Return logits whose entmax is `selectors`."""
    if alpha == 1:
        return np.log(np.maximum(selectors, 1e-12))
    return selectors ** (alpha - 1) / (alpha - 1) - 1e-4 * (selectors == 0)  # clear of rounding
