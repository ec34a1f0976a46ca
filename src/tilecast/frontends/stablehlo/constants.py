"""A module's constants. Those with a structure that the passes can use are spelled out."""

import numpy as np
from jaxlib.mlir import ir

from tilecast.frontends.stablehlo.attributes import elements_of, is_complex
from tilecast.ir import ops
from tilecast.ir.dtypes import I64, INTEGERS, Array
from tilecast.ir.graph import Value
from tilecast.library.complex_numbers import Complex

_LARGEST_IN_A_RANGE = 2**31  # far from where formulas and kernels would differ


class Constants:
    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        self._values: dict[ir.Attribute, Value] = {}  # MLIR keeps one attribute for equal constants

    def value_of(self, constant: ir.Attribute) -> Value | Complex:
        if is_complex(constant.results[0].type):
            numbers = elements_of(constant)
            parts = numbers.real, numbers.imag
            return Complex(*(_uniform(part) or self._weight(part.copy()) for part in parts))
        attribute = constant.attributes["value"]
        if attribute not in self._values:
            array = elements_of(constant)
            self._values[attribute] = _uniform(array) or _range(array) or self._weight(array)
        return self._values[attribute]

    def _weight(self, array: Array) -> Value:
        name = f"constant{len(self.weights)}"
        self.weights[name] = array
        return ops.Weight(name, array.dtype, array.shape)()


def _uniform(array: Array) -> Value | None:
    if array.size > 1 and any(array.strides):
        return None
    return ops.broadcast(ops.constant(array.flat[0] if array.size else 0, array.dtype), array.shape)


def _range(array: Array) -> Value | None:
    """Integers that change by one fixed step along each axis."""
    if array.dtype not in INTEGERS:
        return None
    first = int(array.flat[0])
    corners = np.eye(array.ndim, dtype=int) * (np.array(array.shape) > 1)
    steps = [int(array[tuple(corner)]) - first for corner in corners]
    last = first + sum(step * (size - 1) for step, size in zip(steps, array.shape, strict=True))
    if last != int(array.flat[-1]) or max(map(abs, [first, *steps])) > _LARGEST_IN_A_RANGE:
        return None
    formula = sum((step * ops.position(axis) for axis, step in enumerate(steps)), first)
    iota = ops.Iota(array.shape, formula)
    is_range = np.array_equal(iota.reference(), array.astype(I64))
    return ops.cast(iota(), array.dtype) if is_range else None
