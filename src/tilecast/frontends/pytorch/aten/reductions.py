"""Reductions, running totals and softmax."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from tilecast.frontends.pytorch.aten.operands import axis_of, promoted, spelled_as
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS, working_type
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import product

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
    """The first place, if there are several. NaN is more extreme than any number."""
    x = ops.reshape(x, (x.type.elements,)) if dims is None or x.rank == 0 else x
    (axis,) = axes_of(x, dims)
    extreme = ops.reduce(function, x, [axis])
    is_extreme = x.equals(extreme) | x.differs(x) if x.dtype in FLOATS else x.equals(extreme)
    places = ops.select(is_extreme, ops.arange(x.shape[axis], axis, x.rank), x.shape[axis])
    return [extreme, ops.reduce("minimum", places, [axis])]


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
    axes, x = axes_of(x, dims), ops.widen(x)
    centred = x - ops.mean(x, axes)
    (count,) = promoted(out, product(x.shape[axis] for axis in axes))
    freedom = (count - (1 if correction is None else correction)).maximum(0)
    return ops.reduce("add", centred * centred, axes) / freedom


@translates("var_mean.correction")
def variance_and_mean(
    out: Sequence[TensorType], x: Value, dims: Dims, correction: Any, keepdim: bool
) -> list[Value]:
    return [variance(out[0], x, dims, correction, keepdim), mean(out[1], x, dims)]


@translates("logsumexp.default")
def log_sum_exp(out: TensorType, x: Value, dims: Dims, keepdim: bool) -> Value:
    axes, x = axes_of(x, dims), _widened(x, out)
    largest = ops.reduce("maximum", x, axes)
    shift = ops.select(abs(largest) < float("inf"), largest, 0)
    return ops.log(ops.reduce("add", ops.exp(x - shift), axes)) + shift


@translates("linalg_vector_norm")
def vector_norm(out: TensorType, x: Value, order: float, dims: Dims, keepdim: bool) -> Value:
    axes, size = axes_of(x, dims), abs(_widened(x, out))
    if order == 2:
        return ops.sqrt(ops.reduce("add", size * size, axes))
    if order in (0, 1):
        return ops.reduce("add", size if order else ops.cast(size.differs(0), size.dtype), axes)
    if abs(order) == float("inf"):
        return ops.reduce("maximum" if order > 0 else "minimum", size, axes)
    total = ops.reduce("add", ops.elementwise("power", size, order), axes)
    return ops.elementwise("power", total, 1 / order)


@translates("cdist", "_cdist_forward")
def distances(out: TensorType, a: Value, b: Value, order: float, mode: Any) -> Value:
    a = ops.reshape(ops.widen(a), (*a.shape[:-1], 1, a.shape[-1]))
    b = ops.reshape(ops.widen(b), (*b.shape[:-2], 1, *b.shape[-2:]))
    shape = (*out.shape, a.shape[-1])
    return vector_norm(out, spelled_as(a, shape) - spelled_as(b, shape), order, -1, False)


@translates("softmax.int", "_softmax")
def softmax(out: TensorType, x: Value, dim: int, *_: Any) -> Value:
    x = ops.with_rank(ops.cast(x, out.dtype), max(x.rank, 1))
    return ops.moved(ops.Softmax()(ops.moved(x, dim, -1)), -1, dim)


@translates("log_softmax.int", "_log_softmax")
def log_softmax(out: TensorType, x: Value, dim: int, *_: Any) -> Value:
    axes, x = axes_of(x, dim), ops.cast(x, working_type(out.dtype))
    shifted = x - ops.reduce("maximum", x, axes)
    return shifted - ops.log(ops.reduce("add", ops.exp(shifted), axes))
