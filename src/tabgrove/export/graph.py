"""Writing an ONNX graph as ordinary arithmetic."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabgrove.arrays import Array
from tabgrove.errors import needing
from tabgrove.version import __version__

with needing("export", "Export"):
    from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
_OPSETS, _IR_VERSION = {"": 21, ML: 5}, 10


class Graph:
    """The same constant, or the same operation on the same values, is written only once."""

    def __init__(self, taken_names: list[str]) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._known: dict[Any, Value] = {}
        self._prefix = "t"
        while any(name.startswith(self._prefix) for name in taken_names):  # the user's columns
            self._prefix += "_"

    def input(self, name: str, dtype: Any) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), ["rows"]))
        return Value(self, name, np.dtype(dtype))

    def constant(self, value: Any, dtype: Any = None) -> Value:
        if isinstance(value, Value):
            return value
        array = np.array(value, dtype, order="C")
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        key = (array.dtype.str, array.shape, hashlib.sha1(content).digest())
        if key not in self._known:
            self._known[key] = Value(self, self._new_name(), array.dtype)
            self._constants.append(numpy_helper.from_array(array, self._known[key].name))
        return self._known[key]

    def op(
        self,
        kind: str,
        *inputs: Any,
        dtype: Any = None,
        n_outputs: int = 1,
        domain: str = "",
        **attributes: Any,
    ) -> Value:
        """Its first output. That has the type of the first input, unless `dtype` says otherwise."""
        values = [self.constant(each) for each in inputs]
        key = (
            kind,
            *(each.name for each in values),
            len(self._known) if domain else repr(attributes),
        )
        if key not in self._known:
            self._known[key] = found = Value(
                self, self._new_name(), np.dtype(dtype or values[0].dtype)
            )
            outputs = [found.name, *(f"{found.name}.{i}" for i in range(1, n_outputs))]
            attributes = {
                k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v
                for k, v in attributes.items()
            }
            self._nodes.append(
                helper.make_node(
                    kind, [each.name for each in values], outputs, domain=domain, **attributes
                )
            )
        return self._known[key]

    def join(self, parts: list[Any], axis: int = 1) -> Value:
        return self.constant(parts[0]) if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def to_model(self, outputs: dict[str, tuple[Value, list[int]]], notes: dict[str, str]) -> Any:
        """Each output comes with its shape after the rows."""
        nodes = self._nodes + [
            helper.make_node("Identity", [v.name], [k]) for k, (v, _) in outputs.items()
        ]
        described = [
            helper.make_tensor_value_info(name, _onnx_type(value.dtype), ["rows", *shape])
            for name, (value, shape) in outputs.items()
        ]
        model = helper.make_model(
            helper.make_graph(nodes, "tabgrove", self._inputs, described, self._constants),
            opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
            ir_version=_IR_VERSION, producer_name="tabgrove", producer_version=__version__,
        )  # fmt: skip
        helper.set_model_props(model, notes)
        return model

    def _new_name(self) -> str:
        return f"{self._prefix}{len(self._known)}"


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
        return self("Cast", to=_onnx_type(dtype), dtype=dtype)

    def clip(self, low: float, high: float) -> Value:
        return self("Clip", np.array(low, self.dtype), np.array(high, self.dtype))

    def is_nan(self) -> Value:
        return self("IsNaN", dtype=bool)

    def unless(self, condition: Any, other: Any) -> Value:
        """`other` where the condition holds."""
        return self.graph.op(
            "Where", condition, self.graph.constant(other, self.dtype), self, dtype=self.dtype
        )

    def take(self, index: Any, axis: int = 1) -> Value:
        return self("Gather", self.graph.constant(index, np.int64), axis=axis)

    def look_up(self, table: Array) -> Value:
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


def _onnx_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
