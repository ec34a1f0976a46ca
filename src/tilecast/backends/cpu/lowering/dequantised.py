"""Turns a float product of two dequantised tensors, as in a QDQ model, into one of their bytes."""

from typing import NamedTuple

from tilecast.backends.cpu.formats.exact_bytes import ExactBytes
from tilecast.backends.cpu.formats.table import microkernels_of
from tilecast.backends.cpu.lowering.integers import spans_a_byte
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I8, I32, U8
from tilecast.ir.graph import Graph, Op, Value
from tilecast.ir.sizes import Shape, at_most, product, symbol, symbols_in
from tilecast.passes.rewrite import rewrite, rule
from tilecast.passes.static import is_static

_DEEPEST = 2**31 // 255**2  # so many products add up to an int32


class _Dequantised(NamedTuple):
    integers: Value
    scales: Value  # of the same shape


def multiply_as_bytes(graph: Graph, target: Target) -> Graph:
    has_bytes = any(isinstance(format, ExactBytes) for format in microkernels_of(target))
    return rewrite(graph, [_scale_after_summing], "multiply_as_bytes") if has_bytes else graph


@rule(ops.MatMul, ops.Convolution)
def _scale_after_summing(value: Value, op: Op, x: Value, weight: Value) -> Value | None:
    """x must have one scale, and the weight one for each of the result's columns."""
    if not ((left := _dequantised(x)) and (right := _dequantised(weight))):
        return None
    is_thin = weight.shape[-2] == 1 and isinstance(op, ops.Convolution) and op.groups > 1
    if is_thin or not is_static(weight) or not at_most(product(weight.shape[:-1]), _DEEPEST):
        return None
    scale, columns = _common(left.scales, x.rank), _common(right.scales, weight.rank - 1)
    are_bytes = spans_a_byte(left.integers, -1) and spans_a_byte(right.integers, -2)
    if not (scale and columns and are_bytes):
        return None
    return ops.cast(op(left.integers, right.integers), F32) * (scale * columns)


def _dequantised(x: Value) -> _Dequantised | None:
    if isinstance(x.op, ops.View):
        source = _dequantised(x.operands[0])
        return source and _Dequantised(*map(x.op, source))
    if x.op.name == "multiply" and x.dtype == F32:
        for whole, scales in (x.operands, x.operands[::-1]):
            is_cast = isinstance(whole.op, ops.Cast) and whole.operands[0].dtype in (I8, U8, I32)
            if is_cast and whole.shape == x.shape:
                integers = ops.cast(whole.operands[0], I32)
                return _Dequantised(integers, ops.broadcast(scales, x.shape))
    return None


def _common(scales: Value, axes: int) -> Value | None:
    """What every place on the first so many axes has, if they all have the same."""
    index: Shape = tuple(symbol(f"i{axis}") for axis in range(scales.rank))
    places, source = symbols_in(*index[:axes]), scales
    while isinstance(source.op, ops.View):
        index, source = source.op.locate(index, source.operands[0].shape), source.operands[0]
    if source.type.elements == 1:
        return ops.reshape(source, ())
    if not places.isdisjoint(symbols_in(*index)):
        return None
    for axis in range(axes):
        scales = ops.narrow(scales, axis, 0, 1)
    return ops.reshape(scales, scales.shape[axes:])
