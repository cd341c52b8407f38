"""Where training starts: at random as in the paper, from boosted trees, or from an earlier fit."""

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.neural.entmax import entmax
from tabgrove.node.boosting import HardTrees
from tabgrove.node.gates import gate_input, gate_table
from tabgrove.node.layers import ObliviousTrees, TreeStack
from tabgrove.node.settings import Recipe
from tabgrove.node.sparse import SparseLayer, SparseNODE

_NEVER_DROPPED = 0.02
_START_LEAK = 0.01  # the most weight that a boosted selector leaves to all the other columns
_NEGLIGIBLE_SHIFT = 0.05  # how far the dropped weights together may move a gate's input


def random_start(
    recipe: Recipe, first_batch: Tensor, bias: Floats, rng: np.random.Generator
) -> TreeStack:
    """Each cut sits at a random row of the batch, and each gate slopes over the whole batch."""
    n_trees = [recipe.n_trees] * recipe.n_layers
    stack = _empty_stack(recipe, first_batch.shape[1], n_trees, bias, 1 / sum(n_trees))
    with torch.no_grad():
        stack.eval()(first_batch, before_layer=lambda layer, x: start_at_random(layer, x, rng))
    return stack


@torch.no_grad()
def start_at_random(layer: ObliviousTrees, inputs: Tensor, rng: np.random.Generator) -> None:
    reach = min(float(gate_input(np.array(1 - 1e-12), layer.alpha)), 4.0)
    _fill(layer.logits, rng.random(layer.logits.shape))
    _fill(layer.leaves, rng.standard_normal(layer.leaves.shape))
    choices = inputs @ entmax(layer.logits, layer.alpha, 0)
    rows = torch.from_numpy(rng.integers(len(inputs), size=(1, choices.shape[1])))
    layer.thresholds.copy_(choices.gather(0, rows.to(choices.device))[0])
    widest = (choices - layer.thresholds).abs().amax(0)
    layer.log_temperatures.copy_(torch.where(widest > 1e-6, widest / reach, 1).log())


def boosted_start(
    recipe: Recipe,
    trees: HardTrees,
    temperature: float,
    n_inputs: int,
    bias: Floats,
    rng: np.random.Generator,
) -> TreeStack:
    """Hard trees with softened cuts. Earlier trees go to earlier layers."""
    parts = np.array_split(np.arange(len(trees.leaves)), recipe.n_layers)
    scale = float(trees.leaves.std()) or 1e-3
    stack = _empty_stack(recipe, n_inputs, [len(part) for part in parts], bias, scale)
    reach = gate_table(recipe.alpha)[1]
    for layer, part in zip(stack.layers, parts, strict=True):
        n_columns, n_selectors = layer.logits.shape
        # Other columns stay just inside entmax's support, so that they still get a gradient.
        # A gate whose slope lies between two values of its column has none to give.
        has_slope = trees.gaps[part].ravel() / 2 < reach * temperature
        leaks = min(1e-4, _START_LEAK / n_columns) * has_slope
        selectors = np.tile(leaks, (n_columns, 1))
        selectors[trees.columns[part].ravel(), np.arange(n_selectors)] = 1 - leaks * (n_columns - 1)
        leaves = rng.standard_normal(layer.leaves.shape)  # extra outputs keep these
        leaves[:, :, : len(bias)] = trees.leaves[part] / scale
        _fill(layer.logits, _logits_of(selectors, recipe.alpha))
        _fill(layer.thresholds, trees.thresholds[part].ravel())
        _fill(layer.log_temperatures, np.full(n_selectors, np.log(temperature)))
        _fill(layer.leaves, leaves)
    return stack


def warm_start(recipe: Recipe, model: SparseNODE) -> TreeStack:
    """The network that predicts what `model` does."""
    n_inputs, n_trees = model.encoder.n_inputs, [len(layer.leaves) for layer in model.layers]
    signed = any((layer.weights < 0).any() for layer in model.layers)
    stack = _empty_stack(recipe, n_inputs, n_trees, model.bias, model.scale)
    n_mirrors = n_inputs * stack.mirrored
    wanted = [(len(new.logits) - n_mirrors, new.leaves.shape, new.alpha) for new in stack.layers]
    found = [(old.n_inputs, old.leaves.shape, old.alpha) for old in model.layers]
    if wanted != found or len(found) != recipe.n_layers or signed > stack.mirrored:
        raise InputError(
            "warm_start cannot change depth, n_layers, choice, entmax_alpha, mirror_inputs, "
            "extra_outputs or max_layer_inputs. Restore them, or set warm_start=False."
        )
    for layer, old in zip(stack.layers, model.layers, strict=True):
        selectors = np.zeros(layer.logits.shape)
        rows = old.columns + n_mirrors * ((old.weights < 0) | (old.columns >= n_inputs))
        selectors[rows, old.owners] = np.abs(old.weights)
        totals = np.maximum(selectors.sum(axis=0), 1e-12)  # under 1 where weights were dropped
        _fill(layer.logits, _logits_of(selectors / totals, recipe.alpha))
        _fill(layer.thresholds, old.thresholds / totals)
        _fill(layer.log_temperatures, -np.log(np.maximum(old.sharpness * totals, 1e-30)))
        _fill(layer.leaves, old.leaves)
    return stack


def to_sparse(stack: TreeStack, inputs: Floats) -> list[SparseLayer]:
    """Solve the selectors once, without the weights that are too small to move a gate.

    `inputs` are some training rows. What a dropped weight adds on average joins the threshold.
    """
    layers, n_inputs = [], inputs.shape[1]

    def convert(layer: ObliviousTrees, seen: Tensor) -> None:
        selectors, values = entmax(layer.logits, layer.alpha, 0).numpy().T, seen.numpy()
        if stack.mirrored:
            mirrors = slice(n_inputs, 2 * n_inputs)
            selectors[:, :n_inputs] -= selectors[:, mirrors]
            selectors, values = np.delete(selectors, mirrors, 1), np.delete(values, mirrors, 1)
        sharpness = (-layer.log_temperatures).exp().numpy()
        mean = values.mean(axis=0)
        shifts = np.abs(selectors) * sharpness[:, None] * np.abs(values - mean).max(axis=0)
        order = np.argsort(shifts, axis=1)
        running = np.cumsum(np.take_along_axis(shifts, order, 1) ** 2, axis=1)
        kept = np.empty(shifts.shape, bool)
        np.put_along_axis(kept, order, running > _NEGLIGIBLE_SHIFT**2, 1)
        kept |= np.abs(selectors) > _NEVER_DROPPED
        layers.append(
            SparseLayer(
                n_inputs=selectors.shape[1],
                offsets=np.r_[0, np.cumsum(kept.sum(axis=1))].astype(np.int32),
                columns=np.nonzero(kept)[1].astype(np.int32),
                weights=selectors[kept],
                thresholds=layer.thresholds.numpy(force=True) - (selectors * ~kept) @ mean,
                sharpness=sharpness,
                leaves=layer.leaves.numpy(force=True).copy(),
                alpha=layer.alpha,
            )
        )

    with torch.no_grad():
        stack.cpu().eval()(torch.from_numpy(inputs), before_layer=convert)
    return layers


def _empty_stack(
    recipe: Recipe, n_inputs: int, n_trees: list[int], bias: Floats, scale: float
) -> TreeStack:
    layers, earlier, mirrored = [], 0, recipe.mirror_inputs
    for number, size in enumerate(n_trees, 1):
        outputs = len(bias) + (recipe.extra_outputs if number < len(n_trees) else 0)
        cap = earlier if recipe.max_layer_inputs is None else recipe.max_layer_inputs
        layers.append(
            ObliviousTrees(
                n_inputs=n_inputs * (1 + mirrored) + min(earlier, cap),
                n_trees=size,
                depth=recipe.depth,
                n_outputs=outputs,
                alpha=recipe.alpha,
                gumbel=recipe.choice == "gumbel",
                fused=recipe.fused,
            )
        )
        earlier += size * outputs
    dropout = recipe.input_dropout
    return TreeStack(
        layers, bias=torch.tensor(bias), scale=scale, mirrored=mirrored, input_dropout=dropout
    )


def _logits_of(selectors: Floats, alpha: float) -> Floats:
    """Logits whose entmax is `selectors`."""
    if alpha == 1:
        return np.log(np.maximum(selectors, 1e-12))
    return selectors ** (alpha - 1) / (alpha - 1) - 1e-4 * (selectors == 0)  # clear of rounding


def _fill(parameter: Tensor, values: Floats) -> None:
    parameter.detach().copy_(torch.tensor(np.asarray(values, np.float32)))
