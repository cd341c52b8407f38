"""The whole encoder for one ghost batch, forward and backward. `layers.py` is its plain twin.

Ghost batches are independent, so each passes through every step while it is in cache, on a thread
of its own. Arrays are [features, rows], with rows in the SIMD lanes: a norm's statistics are then
sums along a line, and sparsemax solves sixteen rows at once without sorting.

A transformer is numbered 0 for the unmasked inputs, and `step + 1` after that.
"""

from typing import Any, NamedTuple

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime import lanes
from tabgrove.runtime.kernels import bare_kernel, helper, kernel
from tabgrove.runtime.lanes import Lanes, after, clip, dot, exp, fma, splat, sqrt, tiles
from tabgrove.runtime.products import LANES, add_products, multiply

NORM_EPSILON = 1e-5
F: Any = np.float32
_ROOT_HALF = F(0.5**0.5)
_HUGE = F(1e30)


class Wiring(NamedTuple):
    matrix_starts: Ints  # [transformers, blocks], into `Weights.linear`; shared blocks repeat
    groups: Ints  # [features]: the mask entry of each
    shares: Floats  # [features]: how much of that entry it gets
    gamma: float
    entmax: bool


class Weights(NamedTuple):
    """Or their gradients. For prediction, the running statistics are folded into the norms."""

    linear: Floats  # flat: matrices [2 * width, features or width]
    scale: Floats  # [transformers, blocks, 2 * width]
    shift: Floats
    attention: Floats  # [steps, groups * n_a]
    attention_scale: Floats  # [steps, groups]
    attention_shift: Floats


class Saved(NamedTuple):
    """One ghost batch. The last axis is its rows, padded, unless a comment says otherwise."""

    inputs: Floats  # [transformers, features]
    normed: Floats  # [transformers, blocks, 2 * width]
    outputs: Floats  # [transformers, blocks, width]
    logits: Floats  # [steps, groups], normed
    masks: Floats  # [steps, groups]
    priors: Floats  # [steps + 1, groups]
    live: Floats  # 1 for a row and 0 for padding
    moments: Floats  # [transformers, blocks, 2 * width, 2], no rows: mean and variance
    attention_moments: Floats  # [steps, groups, 2], no rows


class Scratch(NamedTuple):
    """Gradients on their way back."""

    features: Floats  # [features]
    inputs: Floats  # [features]
    outputs: Floats  # [width]
    normed: Floats  # [2 * width]
    masks: Floats  # [groups]
    priors: Floats  # [groups]
    room: Floats  # for `add_products`


@bare_kernel
def forward(
    wiring: Wiring,
    weights: Weights,
    features: Floats,  # [features, all rows]
    prior: Floats,  # [groups, all rows], or empty for ones
    start: int,
    stop: int,
    training: bool,
    saved: Saved,
    decisions: Floats,  # [steps, n_d, all rows]
    masks: Floats,  # [steps, groups, all rows], or empty if not wanted
) -> None:
    n, n_d, stride = stop - start, decisions.shape[1], len(saved.live) // LANES
    for row in range(len(saved.live)):
        saved.live[row] = row < n
    load(features, start, n, saved.inputs[0])
    if len(prior):
        load(prior, start, n, saved.priors[0])
    else:
        _fill(saved.priors[0], 1)
    transform(wiring, weights, saved, 0, n, training)
    for step in range(len(saved.masks)):
        logits, hint = saved.logits[step], saved.outputs[step, -1, n_d:]
        multiply(weights.attention[step], len(hint), 1, hint, n, False, logits)
        if training:
            _normalise(logits, saved.live, n, saved.attention_moments[step])
        _attend(wiring, weights, saved, step, n)
        mask, whole = tiles(saved.masks[step], LANES), tiles(saved.inputs[0], LANES)
        masked = tiles(saved.inputs[step + 1], LANES)
        for feature in range(len(features)):
            own, share = after(mask, wiring.groups[feature] * stride), wiring.shares[feature]
            for t in range(_n_tiles(n)):
                masked[feature * stride + t] = whole[feature * stride + t] * own[t] * share
        transform(wiring, weights, saved, step + 1, n, training)
        store(saved.outputs[step + 1, -1, :n_d], start, n, 0, decisions[step])
        if len(masks):
            store(saved.masks[step], start, n, 0, masks[step])


@bare_kernel
def predict(
    wiring: Wiring,
    folded: Weights,
    features: Floats,
    prior: Floats,
    size: int,
    saved: Saved,
    decisions: Floats,
    masks: Floats,
) -> None:
    for start in range(0, features.shape[1], size):
        stop = min(start + size, features.shape[1])
        forward(wiring, folded, features, prior, start, stop, False, saved, decisions, masks)


@kernel
def apply_head(decisions: Floats, head: Floats, bias: Floats, out: Floats) -> None:
    """Unlike a matrix library, this gives a row the same bits in a batch of any size."""
    for step in range(1, len(decisions)):
        for unit in range(head.shape[1]):
            for row in range(out.shape[1]):
                decisions[0, unit, row] += decisions[step, unit, row]
    for output in range(len(out)):
        out[output] = bias[output]
        for unit in range(head.shape[1]):
            for row in range(out.shape[1]):
                out[output, row] += head[output, unit] * decisions[0, unit, row]


@bare_kernel
def backward(
    wiring: Wiring,
    weights: Weights,
    saved: Saved,
    d_decisions: Floats,
    d_masks: Floats,  # may be empty
    start: int,
    stop: int,
    d: Scratch,
    d_weights: Weights,  # zeroed
    d_features: Floats,
) -> None:
    n, n_d, stride = stop - start, d_decisions.shape[1], len(saved.live) // LANES
    _fill(d.features, 0)
    _fill(d.priors, 0)
    _fill(d.outputs, 0)
    d_out, d_in, d_whole = tiles(d.outputs, LANES), tiles(d.inputs, LANES), tiles(d.features, LANES)
    d_mask, whole = tiles(d.masks, LANES), tiles(saved.inputs[0], LANES)
    for step in range(len(saved.masks) - 1, -1, -1):
        load(d_decisions[step], start, n, d.outputs[:n_d])
        out, mask = tiles(saved.outputs[step + 1, -1], LANES), tiles(saved.masks[step], LANES)
        for unit in range(n_d):
            for at in range(unit * stride, unit * stride + _n_tiles(n)):
                d_out[at] *= lanes.at_least(out[at], 1e-30)
        transform_back(wiring, weights, saved, step + 1, n, d, d_weights)
        if len(d_masks):
            load(d_masks[step], start, n, d.masks)
        else:
            _fill(d.masks, 0)
        for feature in range(len(d.features)):
            group = wiring.groups[feature] * stride
            for t in range(_n_tiles(n)):
                at = feature * stride + t
                shared = d_in[at] * wiring.shares[feature]
                d_mask[group + t] = fma(shared, whole[at], d_mask[group + t])
                d_whole[at] = fma(shared, mask[group + t], d_whole[at])
        _attend_back(wiring, weights, saved, step, n, d)
        _normalise_back(
            d.masks, saved.logits[step], saved.live, n, saved.attention_moments[step],
            weights.attention_scale[step], d_weights.attention_scale[step],
            d_weights.attention_shift[step],
        )  # fmt: skip
        hint = saved.outputs[step, -1, n_d:]
        add_products(d.masks, hint, n, d.room, d_weights.attention[step])
        multiply(weights.attention[step], 1, len(hint), d.masks, n, False, d.outputs[n_d:])
    _fill(d.outputs[:n_d], 0)
    transform_back(wiring, weights, saved, 0, n, d, d_weights)
    for at in range(d.features.size // LANES):
        d_whole[at] += d_in[at]
    store(d.features, start, n, -np.inf, d_features)


@bare_kernel
def transform(
    wiring: Wiring, weights: Weights, saved: Saved, number: int, n: int, training: bool
) -> None:
    """A feature transformer. The norm's scale and shift, the gate and the residual are one pass."""
    width, stride = saved.outputs.shape[2], len(saved.live) // LANES
    for block in range(saved.outputs.shape[1]):
        x = saved.outputs[number, block - 1] if block else saved.inputs[number]
        normed = saved.normed[number, block]
        multiply(
            weights.linear[wiring.matrix_starts[number, block] :], len(x), 1, x, n, False, normed
        )
        if training:
            _normalise(normed, saved.live, n, saved.moments[number, block])
        scale, shift = weights.scale[number, block], weights.shift[number, block]
        z = tiles(normed, LANES)
        before = tiles(x, LANES)
        out = tiles(saved.outputs[number, block], LANES)
        for unit in range(width):
            gate_unit = width + unit
            for t in range(_n_tiles(n)):
                at = unit * stride + t
                gate = fma(z[gate_unit * stride + t], -scale[gate_unit], -shift[gate_unit])
                gated = fma(z[at], scale[unit], shift[unit]) / (exp(gate) + F(1))
                out[at] = (before[at] + gated) * _ROOT_HALF if block else gated


@bare_kernel
def transform_back(
    wiring: Wiring,
    weights: Weights,
    saved: Saved,
    number: int,
    n: int,
    d: Scratch,
    d_weights: Weights,
) -> None:
    """From `d.outputs` to `d.inputs`."""
    width, stride = saved.outputs.shape[2], len(saved.live) // LANES
    d_out, d_z = tiles(d.outputs, LANES), tiles(d.normed, LANES)
    for block in range(saved.outputs.shape[1] - 1, -1, -1):
        scale, shift = weights.scale[number, block], weights.shift[number, block]
        z = tiles(saved.normed[number, block], LANES)
        for unit in range(width):
            gate_unit = width + unit
            for t in range(_n_tiles(n)):
                at, gate_at = unit * stride + t, gate_unit * stride + t
                d_out[at] = d_gated = d_out[at] * (_ROOT_HALF if block else F(1))
                gate = F(1) / (exp(fma(z[gate_at], -scale[gate_unit], -shift[gate_unit])) + F(1))
                d_z[at] = d_value = d_gated * gate
                d_z[gate_at] = d_value * fma(z[at], scale[unit], shift[unit]) * (F(1) - gate)
        _normalise_back(
            d.normed, saved.normed[number, block], saved.live, n, saved.moments[number, block],
            scale, d_weights.scale[number, block], d_weights.shift[number, block],
        )  # fmt: skip
        x, first = saved.inputs[number], wiring.matrix_starts[number, block]
        d_x = d.outputs if block else d.inputs
        if block:
            x = saved.outputs[number, block - 1]
        add_products(d.normed, x, n, d.room, d_weights.linear[first:])
        multiply(weights.linear[first:], 1, len(x), d.normed, n, block > 0, d_x)


@bare_kernel
def _normalise(values: Floats, live: Floats, n: int, moments: Floats) -> None:
    is_row = tiles(live, LANES)
    for unit in range(len(values)):
        z, total = tiles(values[unit], LANES), splat(is_row, 0)
        for t in range(_n_tiles(n)):
            total = fma(z[t], is_row[t], total)
        mean, squares = dot(total, splat(z, 1)) / F(n), splat(z, 0)
        for t in range(_n_tiles(n)):
            centred = (z[t] - mean) * is_row[t]
            squares = fma(centred, centred, squares)
        variance = dot(squares, splat(z, 1)) / F(n)
        inverse = F(1) / np.sqrt(variance + F(NORM_EPSILON))
        for t in range(_n_tiles(n)):
            z[t] = (z[t] - mean) * inverse * is_row[t]
        moments[unit, 0], moments[unit, 1] = mean, variance


@bare_kernel
def _normalise_back(
    d_values: Floats,
    normed: Floats,
    live: Floats,
    n: int,
    moments: Floats,
    scale: Floats,
    d_scale: Floats,
    d_shift: Floats,
) -> None:
    is_row = tiles(live, LANES)
    for unit in range(len(d_values)):
        d_z, z = tiles(d_values[unit], LANES), tiles(normed[unit], LANES)
        total = along = splat(z, 0)
        for t in range(_n_tiles(n)):
            total, along = total + d_z[t], fma(d_z[t], z[t], along)
        of_shift, of_scale = dot(total, splat(z, 1)), dot(along, splat(z, 1))
        d_shift[unit] += of_shift
        d_scale[unit] += of_scale
        mean, slope = of_shift / F(n), -of_scale / F(n)
        factor = scale[unit] / np.sqrt(moments[unit, 1] + F(NORM_EPSILON))
        for t in range(_n_tiles(n)):
            d_z[t] = (fma(z[t], slope, d_z[t]) - mean) * factor * is_row[t]


@bare_kernel
def _attend(wiring: Wiring, weights: Weights, saved: Saved, step: int, n: int) -> None:
    """The mask and the next prior.

    The mask is `relu(z - t)`, or for entmax its square over 4, with `t` such that it sums to 1.
    That sum is convex in `t`, so Newton's method rises to the root. A solved row stands still, so
    its result does not depend on its neighbours.
    """
    n_groups, stride = saved.masks.shape[1], len(saved.live) // LANES
    scale, shift = weights.attention_scale[step], weights.attention_shift[step]
    goal = F(2 if wiring.entmax else 1)
    for t in range(_n_tiles(n)):
        z = after(tiles(saved.logits[step], LANES), t)
        mask = after(tiles(saved.masks[step], LANES), t)
        prior, top = after(tiles(saved.priors[step], LANES), t), splat(z, -np.inf)
        for g in range(n_groups):
            mask[g * stride] = logit = fma(z[g * stride], scale[g], shift[g]) * prior[g * stride]
            top = clip(top, logit, np.inf)
        threshold, zero = splat(z, -goal), splat(z, 0)
        for _ in range(64):
            sums = others = zero
            for g in range(n_groups):
                excess = clip(mask[g * stride] - top - threshold, 0, _HUGE)
                sums += excess
                others += excess * excess if wiring.entmax else lanes.at_least(excess, 1e-30)
            size = sqrt(others) if wiring.entmax else sums
            unsolved = lanes.at_least(size, goal * F(1.000002))
            if not lanes.any_set(unsolved):
                break
            threshold += (
                unsolved * (size - goal) * (size / sums if wiring.entmax else F(1) / others)
            )
        inverse = F(1) / (others if wiring.entmax else sums)
        following = after(prior, n_groups * stride)
        for g in range(n_groups):
            excess = clip(mask[g * stride] - top - threshold, 0, _HUGE)
            mask[g * stride] = share = (excess * excess if wiring.entmax else excess) * inverse
            following[g * stride] = prior[g * stride] * (F(wiring.gamma) - share)


@bare_kernel
def _attend_back(
    wiring: Wiring, weights: Weights, saved: Saved, step: int, n: int, d: Scratch
) -> None:
    """`d.masks` becomes the gradient of the norm's output, and `d.priors` moves a step back."""
    n_groups, stride = saved.masks.shape[1], len(saved.live) // LANES
    scale, shift = weights.attention_scale[step], weights.attention_shift[step]
    z, mask = tiles(saved.logits[step], LANES), tiles(saved.masks[step], LANES)
    prior = tiles(saved.priors[step], LANES)
    d_mask = tiles(d.masks, LANES)
    d_prior = tiles(d.priors, LANES)
    for t in range(_n_tiles(n)):
        total = mean = splat(z, 0)
        for at in range(t, n_groups * stride, stride):
            d_mask[at] -= d_prior[at] * prior[at]
            slope = _slope(mask[at], wiring.entmax)
            total, mean = total + slope, fma(slope, d_mask[at], mean)
        mean = mean / total
        for g in range(n_groups):
            at = g * stride + t
            d_logit = _slope(mask[at], wiring.entmax) * (d_mask[at] - mean)
            onward = d_prior[at] * (F(wiring.gamma) - mask[at])
            d_prior[at] = fma(d_logit, fma(z[at], scale[g], shift[g]), onward)
            d_mask[at] = d_logit * prior[at]


@helper
def _slope(share: Lanes, entmax: bool) -> Lanes:
    return sqrt(share) if entmax else lanes.at_least(share, 1e-30)


@helper
def _n_tiles(n: int) -> int:
    return (n + LANES - 1) >> 4


@bare_kernel
def load(source: Floats, start: int, n: int, into: Floats) -> None:
    for unit in range(len(into)):
        own, line = source[unit, start:], into[unit]
        padded = tiles(line, LANES)
        padded[_n_tiles(n) - 1] = splat(padded, 0)
        for row in range(n):
            line[row] = own[row]


@bare_kernel
def store(source: Floats, start: int, n: int, floor: float, into: Floats) -> None:
    for unit in range(len(source)):
        own, line = source[unit], into[unit, start:]
        for row in range(n):
            line[row] = F(floor) if own[row] < F(floor) else own[row]


@helper
def _fill(array: Floats, value: float) -> None:
    view = tiles(array, LANES)
    for at in range(array.size // LANES):
        view[at] = splat(view, value)
