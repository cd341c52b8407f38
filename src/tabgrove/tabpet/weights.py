"""A network's weights, under the names that its twin in `backbones.py` gives them."""

from collections.abc import Iterator

import numpy as np

from tabgrove.arrays import Arrays, Floats
from tabgrove.tabpet.design import MLP_UNITS, REFERENCE_ROWS, Design

EMBEDDINGS = "tokens.embeddings."
_SPREAD, _WAVES = 0.4, 1.5  # see `Lookups.initial_weights`

Shapes = Iterator[tuple[str, tuple[int, ...]]]


def weight_shapes(design: Design, n_outputs: int) -> Shapes:
    width, own_width, n_mlps = design.width, design.embedding_width, design.n_mlps
    for name, shape in design.lookups.embedding_shapes.items():
        yield EMBEDDINGS + name, shape
    yield "tokens.first", (2, n_mlps, MLP_UNITS, 1)
    yield "tokens.second", (n_mlps, own_width, MLP_UNITS)
    yield "tokens.bias", (own_width, design.n_tokens, 1)
    if design.learns_encodings:
        yield "tokens.encodings", design.token_encodings.shape
    flat = width * design.n_tokens
    for block in range(design.n_blocks_run):
        # FT-Transformer leaves its first attention unnormed, which keeps the numbers' sizes.
        yield from _attention(f"attentions.{block}", width, width, is_normed=block > 0)
        yield from _feed(f"feeds.{block}", width, width * 4 // 3)
        if design.backbone == "saint":
            yield from _attention(f"row_attentions.{block}", flat, width, is_normed=True)
            yield from _feed(f"row_feeds.{block}", flat, width)
    yield "references", (REFERENCE_ROWS * (design.backbone == "saint"), len(design.columns))
    if design.has_cls:
        yield from _norm("norm", width)
    else:
        yield from _linear("mlp.0", flat + 2 * design.n_plain_numbers, 4 * width)
        yield from _linear("mlp.1", 4 * width, 2 * width)
    yield from _linear("head", width if design.has_cls else 2 * width, n_outputs)


def initial_weights(design: Design, bias: Floats, rng: np.random.Generator) -> Arrays:
    """`bias` is the best constant prediction. SAINT's references are still to be filled in."""
    waves = _WAVES * design.bends
    given = design.lookups.initial_weights(rng, spread=_SPREAD, waves=waves, prefix=EMBEDDINGS)
    given |= {"tokens.encodings": design.token_encodings, "head.bias": bias}

    def draw(name: str, shape: tuple[int, ...]) -> Floats:
        if name in given:
            return given[name]
        if name.startswith("tokens."):
            return rng.normal(0, 1 if name == "tokens.first" else 0.1, shape)
        if name.endswith(".weight"):
            return rng.uniform(-1, 1, shape) / shape[1] ** 0.5
        return np.full(shape, float(name.endswith(".scale")))

    shapes = weight_shapes(design, len(bias))
    return {name: np.array(draw(name, shape), np.float32, order="C") for name, shape in shapes}


def _attention(name: str, width: int, inner: int, *, is_normed: bool) -> Shapes:
    if is_normed:
        yield from _norm(f"{name}.norm", width)
    yield from _linear(f"{name}.queries", width, inner)
    yield from _linear(f"{name}.pairs", width, 2 * inner)
    yield from _linear(f"{name}.out", inner, width)


def _feed(name: str, width: int, hidden: int) -> Shapes:
    yield from _norm(f"{name}.norm", width)
    yield from _linear(f"{name}.up", width, 2 * hidden)
    yield from _linear(f"{name}.down", hidden, width)


def _linear(name: str, n_inputs: int, n_outputs: int) -> Shapes:
    yield f"{name}.weight", (n_outputs, n_inputs)
    yield f"{name}.bias", (n_outputs,)


def _norm(name: str, width: int) -> Shapes:
    yield f"{name}.scale", (width,)
    yield f"{name}.shift", (width,)
