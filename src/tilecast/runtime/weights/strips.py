"""Follows a large recipe a few panels at a time, so that no step holds a whole matrix of floats."""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Value
from tilecast.ir.interpreter import interpret, run_node

_FOLLOWED_WHOLE = 8 << 20  # elements
_STRIP = 1 << 19  # elements; as floats they stay in a core's cache


def interpret_in_strips(recipes: Graph, source: Callable[[str], Array]) -> Iterator[Array]:
    """What `interpret` gives, bit for bit."""
    largest = max(math.prod(_shape(node.results[0])) for node in recipes.nodes)
    if largest <= _FOLLOWED_WHOLE:
        yield from interpret(recipes, weight=source)
        return
    strips = _Strips(source)
    for output in recipes.outputs:
        shape = _shape(output)
        axis = next((at for at, size in enumerate(shape) if size > 1), None)
        if axis is None or isinstance(output.op, ops.Weight):
            yield strips.whole(output)
            continue
        result, step = np.empty(shape, output.dtype), max(shape[axis] * _STRIP // largest, 1)
        for start in range(0, shape[axis], step):
            stop = min(start + step, shape[axis])
            result[_index(axis, start, stop)] = strips.of(output, axis, start, stop)
        yield result


class _Strips:
    def __init__(self, source: Callable[[str], Array]) -> None:
        self._source = source
        self._wholes: dict[Value, Array] = {}

    def whole(self, value: Value) -> Array:
        if value not in self._wholes:
            (self._wholes[value],) = interpret(Graph((), (value,)), weight=self._source)
        return self._wholes[value]

    def of(self, value: Value, axis: int, start: int, stop: int) -> Array:
        """From the same part of its operands, if its op treats each position for itself."""
        op = value.op
        if isinstance(op, ops.Weight):
            return self._source(op.label)[_index(axis, start, stop)]
        if op == ops.Concat(axis):
            return self._joined(value, axis, start, stop)
        if isinstance(op, ops.Reshape) and (split := _split_from(value, axis)):
            merged, scale = split
            part = self.of(value.operands[0], merged, start * scale, stop * scale)
            return part.reshape(*_shape(value)[:axis], stop - start, *_shape(value)[axis + 1 :])
        if (axes := _operand_axes(value, axis)) is None:
            return self.whole(value)[_index(axis, start, stop)]
        operands = [
            self.whole(operand) if own is None else self.of(operand, own, start, stop)
            for operand, own in zip(value.operands, axes, strict=True)
        ]
        return run_node(value.node, operands, {})[0]

    def _joined(self, value: Value, axis: int, start: int, stop: int) -> Array:
        sizes = [_shape(operand)[axis] for operand in value.operands]
        parts = [
            self.of(operand, axis, max(start - first, 0), min(stop - first, size))
            for operand, size, first in zip(
                value.operands, sizes, accumulate(sizes, initial=0), strict=False
            )
            if max(start, first) < min(stop, first + size)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _operand_axes(value: Value, axis: int) -> list[int | None] | None:
    """Where each operand has that axis, if at all. None if the op cannot run on a part of it."""
    op = value.op
    names_a_shape = any(isinstance(it, tuple) for it in op.attributes().values())
    if len(value.node.results) > 1 or (names_a_shape and not isinstance(op, ops.Transpose)):
        return None
    axes = op.axes(value.type, *(operand.type for operand in value.operands))
    if len(factors := axes.result[axis]) != 1:
        return None
    if any(factors[0] in it and it != factors for layout in axes.operands for it in layout):
        return None
    return [layout.index(factors) if factors in layout else None for layout in axes.operands]


def _split_from(reshaped: Value, axis: int) -> tuple[int, int] | None:
    """The operand's axis that this one is the major part of, and how many of it make one here."""
    old, new = _shape(reshaped.operands[0]), _shape(reshaped)
    for merged, size in enumerate(old):
        if math.prod(old[:merged]) == math.prod(new[:axis]) and size % new[axis] == 0:
            return merged, size // new[axis]
    return None


def _shape(value: Value) -> tuple[int, ...]:
    shape: Any = value.shape  # a recipe has no symbols
    return shape


def _index(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return *[slice(None)] * axis, slice(start, stop)
