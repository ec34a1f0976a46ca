"""Exact identities that bring a graph to its plainest form."""

from itertools import accumulate

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, INTEGERS, extremes
from tilecast.ir.graph import Graph, Op, Pointwise, Value
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.views import reshaped_alike, unbroadcast
from tilecast.ir.sizes import any_index, at_most, flatten
from tilecast.passes.pattern import scalar_of
from tilecast.passes.rewrite import rule


@rule(ops.Reshape, ops.Broadcast, ops.Cast)
def drop_idle_op(value: Value, op: Op, x: Value) -> Value | None:
    return x if x.type == value.type else None


@rule(ops.Reshape, ops.Broadcast)
def keep_last_shape(value: Value, op: Op, x: Value) -> Value | None:
    return op(*x.operands) if type(x.op) is type(op) else None


@rule(ops.Transpose)
def compose_transposes(value: Value, op: ops.Transpose, x: Value) -> Value | None:
    if not isinstance(x.op, ops.Transpose):
        return None
    return ops.transpose(x.operands[0], (x.op.order[axis] for axis in op.order))


@rule(ops.Transpose)
def transpose_as_reshape(value: Value, op: ops.Transpose, x: Value) -> Value | None:
    """Moving axes of size 1 moves no data."""
    moved = [axis for axis in op.order if x.shape[axis] != 1]
    return ops.reshape(x, value.shape) if moved == sorted(moved) else None


@rule(ops.Transpose)
def cancel_transposes(value: Value, op: Op, x: Value) -> Value | None:
    """With reshapes between them, transposes may still leave every element where it was."""
    if not isinstance(x.op, ops.Reshape) or not isinstance(x.operands[0].op, ops.Transpose):
        return None
    index = any_index(value.shape)
    position, source = flatten(index, value.shape), value
    while isinstance(source.op, ops.Reshape | ops.Transpose):
        index, source = source.op.locate(index, source.operands[0].shape), source.operands[0]
        if flatten(index, source.shape) == position:
            return ops.reshape(source, value.shape)
    return None


@rule(ops.Slice)
def take_part_back(value: Value, op: ops.Slice, x: Value) -> Value | None:
    """As of a vector of indices that was put together only to be taken apart."""
    if x.op != ops.Concat(op.axis) or op.step != 1:
        return None
    starts = accumulate((part.shape[op.axis] for part in x.operands), initial=0)
    places = zip(starts, x.operands, strict=False)
    return next((it for start, it in places if (start, it.type) == (op.start, value.type)), None)


@rule(ops.View)
def view_of_uniform(value: Value, op: Op, x: Value) -> Value | None:
    if isinstance(x.op, ops.Broadcast) and x.operands[0].rank == 0:
        return ops.broadcast(x.operands[0], value.shape) if value.rank else x.operands[0]
    if x.rank == 0 and isinstance(op, ops.Reshape):
        return ops.broadcast(x, value.shape)
    return None


@rule(ops.Reshape, ops.Transpose)
def view_before_broadcast(value: Value, op: Op, x: Value) -> Value | None:
    if not isinstance(x.op, ops.Broadcast):
        return None
    small = ops.with_rank(x.operands[0], x.rank)
    if isinstance(op, ops.Transpose):
        return ops.broadcast(op(small), value.shape)
    grown, shape = reshaped_alike(small.shape, x.shape, value.shape)
    return ops.broadcast(ops.reshape(small, shape), value.shape) if grown == small.shape else None


@rule(Pointwise)
def broadcast_last(value: Value, op: Op, *operands: Value) -> Value | None:
    """Compute on the small tensors, so that a mask over keys never grows to queries by keys."""
    small = tuple(map(unbroadcast, operands))
    if small == operands or (isinstance(op, ops.Check) and _may_vanish(small[0], value)):
        return None
    return ops.broadcast(op(*small), value.shape)


def _may_vanish(x: Value, spread: Value) -> bool:
    """Whether x is broadcast along an axis that may be empty, which leaves nothing to check."""
    sizes = zip(ops.with_rank(x, spread.rank).shape, spread.shape, strict=True)
    return any(own == 1 and not at_most(1, size) for own, size in sizes)


@rule(Pointwise)
def squeeze_last(value: Value, op: Op, *operands: Value) -> Value | None:
    """StableHLO drops the axes that it reduces, and puts them back a few steps later."""
    tensors = [operand for operand in operands if operand.rank]
    if not tensors or not all(map(_is_squeeze, tensors)):
        return None
    if len({(tensor.shape, tensor.operands[0].shape) for tensor in tensors}) > 1:
        return None
    return ops.reshape(op(*(it.operands[0] if it.rank else it for it in operands)), value.shape)


def _is_squeeze(x: Value) -> bool:
    if not isinstance(x.op, ops.Reshape) or x.rank >= x.operands[0].rank:
        return False
    return [size for size in x.shape if size != 1] == [it for it in x.operands[0].shape if it != 1]


@rule(Pointwise)
def fold_scalars(value: Value, op: Op, *operands: Value) -> Value | None:
    if isinstance(op, ops.Check) or not all(isinstance(it.op, ops.Constant) for it in operands):
        return None
    return ops.constant(interpret(Graph((), (value,)))[0], value.dtype)


@rule(ops.Elementwise)
def drop_neutral_operand(value: Value, op: ops.Elementwise, *operands: Value) -> Value | None:
    least, greatest = extremes(value.dtype)
    neutral = {"multiply": 1, "divide": 1, "maximum": least, "minimum": greatest}
    if value.dtype in INTEGERS:  # for floats, adding zero turns -0.0 into 0.0
        neutral |= {"add": 0}
    if op.function == "subtract" and operands[1].op == ops.constant(0, value.dtype).op:
        neutral |= {"subtract": 0}
    if value.dtype == BOOL:
        neutral |= {"and": True, "or": False}
    if op.function not in neutral:
        return None
    a, b = operands
    if scalar_of(b) == neutral[op.function]:
        return a
    one_sided = op.function in ("divide", "subtract")
    return b if not one_sided and scalar_of(a) == neutral[op.function] else None


@rule(ops.Elementwise)
def drop_double_not(value: Value, op: ops.Elementwise, x: Value, *_: Value) -> Value | None:
    return x.operands[0] if op.function == "not" and x.op == op else None


@rule(ops.Select)
def decide_select(value: Value, op: Op, condition: Value, a: Value, b: Value) -> Value | None:
    if (choice := scalar_of(condition)) is not None:
        return ops.broadcast(a if choice else b, value.shape)
    if condition.op == ops.Elementwise("not"):
        return ops.select(condition.operands[0], b, a)
    return None


@rule(ops.CheckDivisor, ops.Assert)
def trust_nonzero_constant(value: Value, op: Op, x: Value) -> Value | None:
    return x if scalar_of(x) else None
