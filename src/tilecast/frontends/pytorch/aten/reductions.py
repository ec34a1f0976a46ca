"""Reductions, running totals and softmax."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from tilecast.frontends.pytorch.aten.operands import axis_of, spelled_as
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.frontends.pytorch.aten.scatter import tally
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I64, working_type
from tilecast.ir.graph import TensorType, Value
from tilecast.library import reductions
from tilecast.library.movement import flatten

Dims: TypeAlias = int | Sequence[int] | None


def axes_of(x: Value, dims: Dims) -> list[int]:
    """None and the empty list both mean every axis."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [axis_of(x, dim) for dim in listed] if x.rank else []


def _widened(x: Value, out: TensorType) -> Value:
    return ops.widen(ops.cast(x, out.dtype))


def _reduce(function: str, out: TensorType, x: Value, dims: Dims = None, *_: Any) -> Value:
    return ops.reduce(function, _widened(x, out), axes_of(x, dims))


def _test(function: str, out: TensorType, x: Value, dims: Dims = None, *_: Any) -> Value:
    return ops.reduce(function, ops.cast(x, BOOL), [] if dims == [] else axes_of(x, dims))


def _extreme_and_place(function: str, out: Any, x: Value, dims: Dims, *_: Any) -> list[Value]:
    x = flatten(x) if dims is None or x.rank == 0 else x
    return [*reductions.extreme_and_place(function, x, *axes_of(x, dims))]


def _place(function: str, *arguments: Any) -> Value:
    return _extreme_and_place(function, *arguments)[1]


def _scan(function: str, out: TensorType, x: Value, dim: int) -> Value:
    return ops.Scan(function, axis_of(x, dim))(_widened(x, out)) if x.rank else x


def _running_extreme(function: str, out: Sequence[TensorType], x: Value, dim: int) -> list[Value]:
    """With the last place so far that holds it."""
    x = ops.with_rank(x, max(x.rank, 1))
    axis, extreme = axis_of(x, dim), _scan(function, out[0], x, dim)
    is_extreme = ops.widen(x).equals(extreme) | x.differs(x)
    places = ops.select(is_extreme, ops.arange(x.shape[axis], axis, x.rank), 0)
    return [extreme, ops.Scan("maximum", axis)(places)]


translates("sum")(partial(_reduce, "add"))
translates("prod")(partial(_reduce, "multiply"))
translates("any")(partial(_test, "maximum"))
translates("all")(partial(_test, "minimum"))
translates("cumsum")(partial(_scan, "add"))
translates("cumprod")(partial(_scan, "multiply"))
for _name, _function in {"max": "maximum", "min": "minimum"}.items():
    translates(f"a{_name}", f"{_name}.default")(partial(_reduce, _function))
    translates(f"{_name}.dim")(partial(_extreme_and_place, _function))
    translates(f"arg{_name}")(partial(_place, _function))
    translates(f"cum{_name}")(partial(_running_extreme, _function))


@translates("mean")
def mean(out: TensorType, x: Value, dims: Dims = None, *_: Any) -> Value:
    return ops.mean(_widened(x, out), axes_of(x, dims))


@translates("var.correction")
def variance(out: TensorType, x: Value, dims: Dims, correction: Any, keepdim: bool) -> Value:
    return reductions.variance(
        ops.widen(x), axes_of(x, dims), 1 if correction is None else correction
    )


@translates("var_mean.correction")
def variance_and_mean(
    out: Sequence[TensorType], x: Value, dims: Dims, correction: Any, keepdim: bool
) -> list[Value]:
    return [variance(out[0], x, dims, correction, keepdim), mean(out[1], x, dims)]


@translates("logsumexp.default")
def log_sum_exp(out: TensorType, x: Value, dims: Dims, keepdim: bool) -> Value:
    return reductions.log_sum_exp(_widened(x, out), axes_of(x, dims))


@translates("linalg_vector_norm")
def vector_norm(out: TensorType, x: Value, order: float, dims: Dims, keepdim: bool) -> Value:
    return reductions.vector_norm(_widened(x, out), axes_of(x, dims), order)


@translates("cdist", "_cdist_forward")
def distances(out: TensorType, a: Value, b: Value, order: float, mode: Any) -> Value:
    a = ops.reshape(ops.widen(a), (*a.shape[:-1], 1, a.shape[-1]))
    b = ops.reshape(ops.widen(b), (*b.shape[:-2], 1, *b.shape[-2:]))
    shape = (*out.shape, a.shape[-1])
    return vector_norm(out, spelled_as(a, shape) - spelled_as(b, shape), order, -1, False)


@translates("histc")
def histogram(out: TensorType, x: Value, bins: int, low: float, high: float) -> Value:
    x = flatten(ops.widen(x))
    start, end = ops.constant(low, x.dtype), ops.constant(high, x.dtype)
    if low == high:  # the range is that of the data
        start, end = (ops.reduce(function, x, [0]) for function in ("minimum", "maximum"))
        margin = ops.cast(start.equals(end), x.dtype)
        start, end = start - margin, end + margin
    places = ops.cast((x - start) * bins / (end - start), I64).minimum(bins - 1)
    return tally(ops.select((x >= start) & (x <= end), places, -1), bins)


@translates("softmax.int", "_softmax")
def softmax(out: TensorType, x: Value, dim: int, *_: Any) -> Value:
    x = ops.with_rank(ops.cast(x, out.dtype), max(x.rank, 1))
    return reductions.softmax(x, axes_of(x, dim))


@translates("log_softmax.int", "_log_softmax")
def log_softmax(out: TensorType, x: Value, dim: int, *_: Any) -> Value:
    return reductions.log_softmax(ops.cast(x, working_type(out.dtype)), axes_of(x, dim))
