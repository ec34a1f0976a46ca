"""Ops that make a tensor from numbers."""

from typing import Any

from tilecast.frontends.pytorch.aten.operands import converted
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F64, I64
from tilecast.ir.graph import TensorType, Value


def filled(out: TensorType, fill: Any) -> Value:
    return ops.broadcast(converted(fill, out.dtype, out.shape), out.shape)


@translates("zeros", "zeros_like", "new_zeros", "zero")
@translates("empty", "empty_like", "new_empty", "empty_strided", "empty_permuted")
def zeros(out: TensorType, *_: Any) -> Value:
    return filled(out, 0)


@translates("ones", "ones_like", "new_ones")
def ones(out: TensorType, *_: Any) -> Value:
    return filled(out, 1)


@translates("full", "full_like", "new_full", "fill", "scalar_tensor")
def full(out: TensorType, *arguments: Any) -> Value:
    return filled(out, arguments[-1])


@translates("copy")
def copy(out: TensorType, destination: Value, source: Value, *_: Any) -> Value:
    return filled(out, source)


@translates("arange")
def arange(out: TensorType, *bounds: Any) -> Value:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    dtype = F64 if isinstance(start, float | Value) or isinstance(step, float | Value) else I64
    return ops.cast(ops.arange(out.shape[0]), dtype) * step + start


@translates("tril")
def lower_triangle(out: TensorType, x: Value, diagonal: Any) -> Value:
    return ops.select(_diagonal_of(x) <= diagonal, x, 0)


@translates("triu")
def upper_triangle(out: TensorType, x: Value, diagonal: Any) -> Value:
    return ops.select(_diagonal_of(x) >= diagonal, x, 0)


def _diagonal_of(x: Value) -> Value:
    return ops.Iota(x.shape[-2:], ops.position(1) - ops.position(0))()
