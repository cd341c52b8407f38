"""NODE's weights as they are trained, with dense selectors, and where they start."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Arrays, Floats
from tabgrove.boosting.booster import HardTrees
from tabgrove.errors import InputError
from tabgrove.node.gates import gate_table
from tabgrove.node.settings import Recipe
from tabgrove.node.sparse import SparseLayer, SparseNODE

_NEVER_DROPPED = 0.02
_START_LEAK = 0.01  # the most weight that a boosted selector leaves to all the other columns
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


def boosted_start(
    recipe: Recipe,
    trees: HardTrees,
    temperature: float,
    n_inputs: int,
    bias: Floats,
    rng: np.random.Generator,
) -> DenseNODE:
    """Soften the cuts of hard trees. Earlier trees go to earlier layers."""
    parts = np.array_split(np.arange(len(trees.leaves)), recipe.n_layers)
    scale, reach = float(trees.leaves.std()) or 1e-3, gate_table(recipe.alpha)[1]
    layers = blank_layers(recipe, n_inputs, [len(part) for part in parts], len(bias))
    for layer, part in zip(layers, parts, strict=True):
        n_columns, n_selectors = layer.logits.shape
        # Other columns stay just inside entmax's support, so that they still get a gradient.
        # A gate whose slope lies between two values of its column has none to give.
        has_slope = trees.gaps[part].ravel() / 2 < reach * temperature
        leaks = min(1e-4, _START_LEAK / n_columns) * has_slope
        chosen = trees.columns[part].ravel(), np.arange(n_selectors)
        layer.logits[:] = _logits_of(leaks, recipe.alpha)
        layer.logits[chosen] = _logits_of(1 - leaks * (n_columns - 1), recipe.alpha)
        layer.thresholds[:] = trees.thresholds[part].ravel()
        layer.log_temperatures[:] = np.log(temperature)
        for_later_layers = layer.leaves[:, :, len(bias) :]
        for_later_layers[:] = rng.standard_normal(for_later_layers.shape)
        layer.leaves[:, :, : len(bias)] = trees.leaves[part] / scale
    return DenseNODE(layers, bias, scale)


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
        layer.logits[:] = _logits_of(selectors / totals, recipe.alpha)
        layer.thresholds[:] = old.thresholds / totals
        layer.log_temperatures[:] = -np.log(np.maximum(old.sharpness * totals, 1e-30))
        layer.leaves[:] = old.leaves
    return DenseNODE(layers, model.bias, model.scale)


def to_sparse(
    layer: DenseLayer, shares: Floats, seen: Floats, n_mirrored: int, alpha: float
) -> SparseLayer:
    """Keep the selectors' weights that are large enough to move a gate.

    `shares` are the entmax of the logits, and `seen` are the layer's inputs for some training rows,
    without their mirrors. What a dropped weight adds on average joins the threshold.
    """
    mirrors = slice(n_mirrored, 2 * n_mirrored)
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


def _logits_of(selectors: Floats, alpha: float) -> Floats:
    """Return logits whose entmax is `selectors`."""
    if alpha == 1:
        return np.log(np.maximum(selectors, 1e-12))
    return selectors ** (alpha - 1) / (alpha - 1) - 1e-4 * (selectors == 0)  # clear of rounding
