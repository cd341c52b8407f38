"""Writing an ONNX graph as ordinary arithmetic."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from tabgrove.arrays import Array
from tabgrove.errors import needing
from tabgrove.storage.narrowing import narrowed
from tabgrove.version import __version__

ML = "ai.onnx.ml"
_OPSETS, _IR_VERSION, _PRODUCER = {"": 21, ML: 5}, 10, "tabgrove"
_SPARSENESS, _FEW_CELLS = 4, 256  # an array with more zeros than these allow is stored without them


def is_our_export(path: Path) -> bool:
    """Look for the producer's name, which protobuf writes as field 2, after the IR version."""
    field = bytes([0x12, len(_PRODUCER)]) + _PRODUCER.encode()
    with open(path, "rb") as file:
        return file.read(2 + len(field))[2:] == field


class Graph:
    """The same constant, or the same operation on the same values, is written only once."""

    def __init__(self, taken_names: list[str]) -> None:
        self._nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        self._constants: dict[str, Array] = {}
        self._inputs: list[Value] = []
        self._known: dict[Any, Value] = {}
        self._prefix, self._numbers = "t", count()
        while any(name.startswith(self._prefix) for name in taken_names):  # the user's columns
            self._prefix += "_"

    def input(self, name: str, dtype: Any) -> Value:
        self._inputs.append(Value(self, name, np.dtype(dtype)))
        return self._inputs[-1]

    def constant(self, value: Any, dtype: Any = None) -> Value:
        if isinstance(value, Value):
            return value
        array = np.array(value, dtype, order="C")
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        key = (array.dtype.str, array.shape, hashlib.sha1(content).digest())
        if key not in self._known:
            self._known[key] = self._rebuilt(array) or self._stored(array)
        return self._known[key]

    def _stored(self, array: Array) -> Value:
        self._constants[name := self._new_name()] = array
        return Value(self, name, array.dtype)

    def _rebuilt(self, array: Array) -> Value | None:
        """Make a large constant from smaller ones, if it can be. A runtime does that only once."""
        if array.dtype.kind not in "iuf":
            return None
        places = np.flatnonzero(array)
        if array.dtype == np.float32 and 0 < _SPARSENESS * len(places) < array.size - _FEW_CELLS:
            zeros = self.op("ConstantOfShape", np.array([array.size], np.int64), dtype=np.float32)
            filled = zeros("ScatterElements", places.astype(np.int64), array.flat[places])
            return filled("Reshape", np.array(array.shape, np.int64))
        narrow = narrowed(array)
        return None if narrow.dtype == array.dtype else self._stored(narrow).to(array.dtype)

    def op(
        self, kind: str, *inputs: Any, dtype: Any = None, n_outputs: int = 1, **attributes: Any
    ) -> Value:
        """Add an operation and return its first output, by default in its first input's type."""
        values = [self.constant(each) for each in inputs]
        names = [each.name for each in values]
        key = (kind, *names, len(self._known) if "domain" in attributes else repr(attributes))
        if key not in self._known:
            name = self._new_name()
            self._known[key] = Value(self, name, np.dtype(dtype or values[0].dtype))
            outputs = [name, *(f"{name}.{i}" for i in range(1, n_outputs))]
            self._nodes.append((kind, names, outputs, attributes))
        return self._known[key]

    def join(self, parts: list[Any], axis: int = 1) -> Value:
        return self.constant(parts[0]) if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def to_model(self, outputs: dict[str, tuple[Value, list[int]]], notes: dict[str, str]) -> Any:
        """Return the graph as ONNX's message. Each output comes with its shape after the rows."""
        with needing("export", "Export"):
            from onnx import helper, numpy_helper

        def converted(value: Any) -> Any:
            if isinstance(value, np.dtype):
                return helper.np_dtype_to_tensor_dtype(value)
            return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value

        def described(name: str, value: Value, shape: list[int]) -> Any:
            return helper.make_tensor_value_info(name, converted(value.dtype), ["rows", *shape])

        nodes = [
            helper.make_node(*node, **{name: converted(value) for name, value in own.items()})
            for *node, own in self._nodes
        ]
        nodes += [helper.make_node("Identity", [v.name], [k]) for k, (v, _) in outputs.items()]
        for number, node in enumerate(nodes):  # onnxruntime 1.21 names its own nodes after these
            node.name = f"n{number}"
        inputs = [described(value.name, value, []) for value in self._inputs]
        results = [described(name, *each) for name, each in outputs.items()]
        constants = [numpy_helper.from_array(array, k) for k, array in self._constants.items()]
        graph = helper.make_graph(nodes, "tabgrove", inputs, results, constants)
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        model.producer_name, model.producer_version = _PRODUCER, __version__
        helper.set_model_props(model, notes)
        return model

    def _new_name(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"


def _operator(
    kind: str, *, flipped: bool = False, dtype: Any = None
) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        pair = (self, self.graph.constant(other, self.dtype))
        return self.graph.op(kind, *(pair[::-1] if flipped else pair), dtype=dtype)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A number or an array beside it takes its type."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None  # so that `array * value` comes here
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", flipped=True)
    __truediv__ = _operator("Div")  # of whole numbers, it rounds towards zero
    __mod__ = _operator("Mod")
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", flipped=True)
    __lt__, __le__ = _operator("Less", dtype=bool), _operator("LessOrEqual", dtype=bool)
    __gt__, __ge__ = _operator("Greater", dtype=bool), _operator("GreaterOrEqual", dtype=bool)
    equals = _operator("Equal", dtype=bool)
    at_least, at_most = _operator("Max"), _operator("Min")

    def __call__(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.op(kind, self, *others, **attributes)

    def to(self, dtype: Any) -> Value:
        return self("Cast", to=np.dtype(dtype), dtype=dtype)

    def clip(self, low: float, high: float) -> Value:
        return self("Clip", np.array(low, self.dtype), np.array(high, self.dtype))

    def is_nan(self) -> Value:
        return self("IsNaN", dtype=bool)

    def matches(self, pattern: str) -> Value:
        return self("RegexFullMatch", pattern=pattern, dtype=bool)

    def unless(self, condition: Any, other: Any) -> Value:
        """`other` where the condition holds."""
        return self.graph.op(
            "Where", condition, self.graph.constant(other, self.dtype), self, dtype=self.dtype
        )

    def take(self, index: Any, axis: int = 1) -> Value:
        return self("Gather", self.graph.constant(index, np.int64), axis=axis)

    def look_up(self, table: Array | Value) -> Value:
        """`table[self]`."""
        return self.graph.op("Gather", table, self)

    def part(self, start: int, stop: int | None, axis: int = -1) -> Value:
        return self(
            "Slice", *np.array([[start], [2**62 if stop is None else stop], [axis]], np.int64)
        )

    def reshape(self, *shape: int) -> Value:
        """The axes after the first."""
        return self("Reshape", np.array([-1, *shape], np.int64))

    def transpose(self, *order: int) -> Value:
        return self("Transpose", perm=order)

    def reduce(self, how: str, axis: int, *, keep: bool = False) -> Value:
        return self(f"Reduce{how}", np.array([axis], np.int64), keepdims=int(keep))

    def cumsum(self, axis: int) -> Value:
        return self("CumSum", np.int64(axis))

    def sorted(self, size: int, axis: int, *, falling: bool) -> Value:
        return self(
            "TopK", np.array([size], np.int64), axis=axis, largest=int(falling), n_outputs=2
        )
