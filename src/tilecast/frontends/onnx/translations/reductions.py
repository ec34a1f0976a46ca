"""Ops that combine the elements along axes."""

from collections.abc import Callable
from functools import partial

from tilecast.frontends.onnx.translations.indexing import checked
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F64, FLOATS
from tilecast.ir.graph import Value
from tilecast.ir.ops.reductions import identity
from tilecast.library import reductions
from tilecast.library.movement import flip

_sum = partial(ops.reduce, "add")


def _in_floats(function: Callable[[Value, list[int]], Value]) -> Callable[..., Value]:
    return lambda x, axes: function(x if x.dtype in FLOATS else ops.cast(x, F64), axes)


_REDUCTIONS: dict[str, Callable[[Value, list[int]], Value]] = {
    "Sum": _sum,
    "Prod": partial(ops.reduce, "multiply"),
    "Max": partial(ops.reduce, "maximum"),
    "Min": partial(ops.reduce, "minimum"),
    "Mean": ops.mean,
    "SumSquare": lambda x, axes: _sum(x * x, axes),
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": _in_floats(partial(reductions.vector_norm, order=2)),
    "LogSum": _in_floats(lambda x, axes: ops.log(_sum(x, axes))),
    "LogSumExp": _in_floats(reductions.log_sum_exp),
}


def _reduce(op: OnnxOp, x: Value, axes: Value | None = None) -> Value:
    named = op.integers(axes, "axes") or ([] if op.get("noop_with_empty_axes") else range(x.rank))
    over = sorted({op.axis(x, axis) for axis in named})
    reduced = _REDUCTIONS[op.name.removeprefix("Reduce")](ops.widen(x), over)
    return _kept(op, ops.cast(reduced, x.dtype), over)


translates(*(f"Reduce{name}" for name in _REDUCTIONS))(_reduce)


def _kept(op: OnnxOp, reduced: Value, over: list[int]) -> Value:
    rest = [size for axis, size in enumerate(reduced.shape) if axis not in over]
    return reduced if op["keepdims"] else ops.reshape(reduced, rest)


@translates("ArgMax", "ArgMin")
def place_of_extreme(op: OnnxOp, x: Value) -> Value:
    function, axis = "maximum" if op.name == "ArgMax" else "minimum", op.axis(x)
    op.shapes.demand(x.shape[axis] - 1, f"an axis that is not empty, for {op.name}")
    if not op.get("select_last_index"):
        return _kept(op, reductions.extreme_and_place(function, x, axis)[1], [axis])
    _, from_end = reductions.extreme_and_place(function, flip(x, [axis]), axis)
    return _kept(op, x.shape[axis] - 1 - from_end, [axis])


@translates("CumSum", "CumProd")
def running(op: OnnxOp, x: Value, along: Value) -> Value:
    """An axis that comes from data chooses among the results for all of them."""
    if (known := op.shapes.known(along)) is not None:
        return _running(op, x, op.axis(x, known.item()))
    chosen, result = checked(ops.reshape(along, ()), x.rank), x
    for axis in range(x.rank):
        result = ops.select(chosen.equals(axis), _running(op, x, axis), result)
    return result


def _running(op: OnnxOp, x: Value, axis: int) -> Value:
    function = "add" if op.name == "CumSum" else "multiply"
    flipped = [axis] if op["reverse"] else []
    terms = flip(ops.widen(x), flipped)
    if op["exclusive"]:
        shifted = ops.pad(terms, axis, 1, 0, identity(function, x.dtype))
        terms = ops.narrow(shifted, axis, 0, x.shape[axis])
    return ops.cast(flip(ops.Scan(function, axis)(terms), flipped), x.dtype)
