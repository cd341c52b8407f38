"""The three backbones as lists of operations on one tile of rows, which `running.py` carries out.

A value is [units, tokens, LANES], with the rows in the SIMD lanes. All values and gradients lie in
one arena, where each takes the place of one that is no longer needed, so that they stay in cache.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Array, Arrays, Ints
from tabgrove.runtime.products import LANES
from tabgrove.tabpet.design import Design

TOKENS, NUMBERS, LINEAR, NORM, GATE, RELU, ATTEND, SHARE, ATTEND_ROWS, COPY = range(10)
NONE = -1


class _Operation(NamedTuple):
    kind: int
    x: int = NONE  # these three are numbers of values
    y: int = NONE  # the keys and values of an attention, or the residual of a linear layer
    out: int = NONE
    first: int = 0  # where its weights are, or else what the kind makes of it
    second: int = 0  # where its biases are
    adds: int = 0  # whether the gradient of `x` has been started, when the way back comes here


_OPERATION = np.dtype([(name, np.int64) for name in _Operation._fields])
_VALUE = np.dtype([(name, np.int64) for name in ("n_units", "n_tokens", "at", "gradient_at")])


class Program(NamedTuple):
    operations: Array
    values: Array
    cuts: Ints  # between two of these, a tile needs nothing of the others
    result: int
    arena_size: int


def program_for(
    design: Design, weights: Arrays, offsets: Mapping[str, int], result: str, *, learns: bool
) -> Program:
    """`result` is the name of a layer, such as "head", or "hidden" for what the head reads."""
    builder = _Builder(design, weights, offsets)
    builder.build()
    wanted = builder.named[result]
    end = max(i for i, each in enumerate(builder.operations) if each.out == wanted) + 1
    operations, seen = builder.operations[:end], set[int]()
    for i, each in reversed(list(enumerate(operations))):
        operations[i] = each._replace(adds=each.x in seen)
        seen |= {each.x, each.y}
    places, size = _placed(operations, builder.shapes, learns=learns)
    values = [
        (*shape, places.get((i, False), 0), places.get((i, True), 0))
        for i, shape in enumerate(builder.shapes)
    ]
    cuts = [0, *(i + 1 for i, each in enumerate(operations) if each.kind == SHARE), end]
    return Program(
        np.array(operations, _OPERATION), np.array(values, _VALUE), np.array(cuts), wanted, size
    )


@dataclass
class _Builder:
    """It follows `backbones.Transformer`."""

    design: Design
    weights: Arrays
    offsets: Mapping[str, int]

    def __post_init__(self) -> None:
        self.operations: list[_Operation] = []
        self.shapes: list[tuple[int, int]] = []  # each value's units and tokens
        self.named: dict[str, int] = {}

    def build(self) -> None:
        design, n_flat = self.design, self.design.width * self.design.n_tokens
        x = self._add(TOKENS, (design.width, design.n_tokens)) if design.n_tokens else NONE
        for block in range(design.n_blocks_run):
            is_last = block == design.n_blocks - 1 and design.backbone == "ft-transformer"
            x = self._feed(f"feeds.{block}", self._attention(block, x, first_only=is_last))
            if design.backbone == "saint":
                flat = self._row_attention(block, self._add(COPY, (n_flat, 1), x, first=1))
                flat = self._feed(f"row_feeds.{block}", flat)
                x = self._add(COPY, self.shapes[x], flat, first=1)
        if design.has_cls:
            self.named["hidden"] = x = self._first_token(x)
            x = self._add(RELU, self.shapes[x], self._norm("norm", x))
        else:
            joined = self._add(NUMBERS, (n_flat + 2 * design.n_plain_numbers, 1), first=n_flat)
            if x != NONE:
                self.operations.append(_Operation(COPY, x, out=joined, first=1))
            x = joined
            for name in ("mlp.0", "mlp.1"):
                x = self._linear(name, x)
                self.named["hidden"] = x = self._add(RELU, self.shapes[x], x, first=True)
        self._linear("head", x)

    def _attention(self, block: int, x: int, *, first_only: bool) -> int:
        name = f"attentions.{block}"
        asking = normed = self._norm(f"{name}.norm", x) if block else x
        pairs = self._linear(f"{name}.pairs", normed)
        if first_only:
            x, asking = self._first_token(x), self._first_token(normed)
        queries = self._linear(f"{name}.queries", asking)
        return self._linear(
            f"{name}.out", self._add(ATTEND, self.shapes[queries], queries, pairs), x
        )

    def _row_attention(self, block: int, x: int) -> int:
        name = f"row_attentions.{block}"
        normed = self._norm(f"{name}.norm", x)
        queries, pairs = (self._linear(f"{name}.{part}", normed) for part in ("queries", "pairs"))
        self.operations.append(_Operation(SHARE, pairs, first=block))
        mixed = self._add(ATTEND_ROWS, self.shapes[queries], queries, pairs, first=block)
        return self._linear(f"{name}.out", mixed, x)

    def _feed(self, name: str, x: int) -> int:
        up = self._linear(f"{name}.up", self._norm(f"{name}.norm", x))
        n_units, n_tokens = self.shapes[up]
        return self._linear(f"{name}.down", self._add(GATE, (n_units // 2, n_tokens), up), x)

    def _linear(self, name: str, x: int, residual: int = NONE) -> int:
        shape = len(self.weights[f"{name}.bias"]), self.shapes[x][1]
        first, second = self.offsets[f"{name}.weight"], self.offsets[f"{name}.bias"]
        self.named[name] = self._add(LINEAR, shape, x, residual, first, second)
        return self.named[name]

    def _norm(self, name: str, x: int) -> int:
        first, second = self.offsets[f"{name}.scale"], self.offsets[f"{name}.shift"]
        return self._add(NORM, self.shapes[x], x, NONE, first, second)

    def _first_token(self, x: int) -> int:
        n_units, n_tokens = self.shapes[x]
        return x if n_tokens == 1 else self._add(COPY, (n_units, 1), x, first=n_tokens)

    def _add(
        self,
        kind: int,
        shape: tuple[int, int],
        x: int = NONE,
        y: int = NONE,
        first: int = 0,
        second: int = 0,
    ) -> int:
        self.operations.append(_Operation(kind, x, y, len(self.shapes), first, second))
        self.shapes.append(shape)
        return len(self.shapes) - 1


def _placed(
    operations: list[_Operation], shapes: list[tuple[int, int]], *, learns: bool
) -> tuple[dict[tuple[int, bool], int], int]:
    """Return the places by value and whether it is its gradient, and the arena's size."""
    # A residual's gradient begins as that of the sum, so the two are one array.
    owners = {i: i for i in range(len(shapes))}
    for each in reversed(operations):
        if each.kind == LINEAR and each.y != NONE:
            owners[each.y] = owners[each.out]
    uses = [[(i, False) for i in (each.x, each.y, each.out) if i != NONE] for each in operations]
    for each in reversed(operations if learns else []):
        uses.append([(i, False) for i in (each.x, each.y) if i != NONE])
        uses[-1] += [(owners[i], True) for i in (each.x, each.y, each.out) if i != NONE]
    if learns:  # the loss reads the result while it writes its gradient
        uses[len(operations)].append((operations[-1].out, False))
    last_uses = {key: time for time, keys in enumerate(uses) for key in keys}

    def size_of(value: int) -> int:
        """Lines are an odd number of tiles, so that they do not collide in the cache."""
        n_units, n_tokens = shapes[value]
        return -(-n_units // LANES) * LANES * (n_tokens | 1) * LANES

    places, free, end = dict[tuple[int, bool], int](), defaultdict[int, list[int]](list), 0
    for time, keys in enumerate(uses):
        for key in keys:
            if key not in places and (spare := free[size_of(key[0])]):
                places[key] = spare.pop()
            elif key not in places:
                places[key], end = end, end + size_of(key[0])
        for key in dict.fromkeys(keys):
            if last_uses[key] == time:
                free[size_of(key[0])].append(places[key])
    gradients = {(i, True): places.get((owner, True), 0) for i, owner in owners.items()}
    return places | gradients, end
