"""Reasoning about integers that follow from positions alone, such as ranges and their sums."""

import operator
from collections.abc import Callable

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I64
from tilecast.ir.graph import Op, Value
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Shape, Size, at_most, maximum, minimum, terms_of
from tilecast.passes.pattern import scalar_of
from tilecast.passes.rewrite import rule

_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "minimum": minimum,
    "maximum": maximum,
}
# Formulas are exact and kernels wrap at 64 bits, so keep well clear of that.
_LARGEST_FACTOR = 2**31
_MOST_TERMS = 8


@rule(ops.Iota)
def constant_iota(value: Value, op: ops.Iota) -> Value | None:
    formula = op.at(_positions(op.shape))
    if not isinstance(formula, int):
        return None
    return ops.broadcast(ops.constant(formula, I64), op.shape)


@rule(ops.Reshape, ops.Transpose, ops.Slice)
def view_of_iota(value: Value, op: ops.View, x: Value) -> Value | None:
    if not isinstance(x.op, ops.Iota):
        return None
    return ops.Iota(value.shape, x.op.at(op.locate(_positions(value.shape), x.shape)))()


@rule(ops.Elementwise)
def combine_iotas(value: Value, op: ops.Elementwise, *operands: Value) -> Value | None:
    formulas = _formulas(operands, value.shape)
    if formulas is None or op.function not in _ARITHMETIC:
        return None
    formula = _ARITHMETIC[op.function](*formulas)
    terms = terms_of(formula)
    if len(terms) > _MOST_TERMS or any(abs(factor) > _LARGEST_FACTOR for _, factor in terms):
        return None
    return ops.Iota(value.shape, formula)()


@rule(ops.Elementwise)
def decide_comparison(value: Value, op: ops.Elementwise, *operands: Value) -> Value | None:
    formulas = _formulas(operands, value.shape)
    if formulas is None or op.function not in ("less", "less_equal"):
        return None
    slack = formulas[1] - formulas[0] - (op.function == "less")
    slack = ops.Iota(value.shape, slack).anywhere()
    if not at_most(0, slack) and not at_most(slack, -1):
        return None
    return ops.broadcast(ops.constant(at_most(0, slack), BOOL), value.shape)


@rule(ops.CheckIndex)
def trust_index_in_range(value: Value, op: ops.CheckIndex, x: Value) -> Value | None:
    if (formulas := _formulas((x,), x.shape)) is None:
        return None
    index = ops.Iota(x.shape, formulas[0]).anywhere()
    return x if at_most(op.low, index) and at_most(index, op.extent - 1) else None


@rule(ops.Gather)
def gather_as_slices(value: Value, op: Op, table: Value, *indices: Value) -> Value | None:
    """table[arange(n), arange(m)], with each range on an axis of its own, is a corner of it."""
    picked = value.shape[: value.rank - table.rank + len(indices)]
    formulas = _formulas(indices, picked)
    ranges = [axis for axis, size in enumerate(picked) if size != 1]
    if formulas is None or [it for it in formulas if it != 0] != list(map(ops.position, ranges)):
        return None
    lengths = iter(picked[axis] for axis in ranges)
    for axis, formula in enumerate(formulas):
        length = 1 if formula == 0 else next(lengths)
        if not at_most(length, table.shape[axis]):
            return None
        table = ops.narrow(table, axis, 0, length)
    return ops.reshape(table, value.shape)


def _positions(shape: Shape) -> Shape:
    return tuple(0 if size == 1 else ops.position(axis) for axis, size in enumerate(shape))


def _formulas(operands: tuple[Value, ...], shape: Shape) -> list[Size] | None:
    """Each operand's elements in terms of positions in `shape`, if all of them are known so."""
    formulas = []
    for operand in operands:
        x = operand.operands[0] if isinstance(operand.op, ops.Broadcast) else operand
        if isinstance(x.op, ops.Iota):
            formulas.append(x.op.at(broadcast_index(_positions(shape), x.shape)))
        elif x.dtype == I64 and scalar_of(x) is not None:
            formulas.append(scalar_of(x))
        else:
            return None
    return formulas


RULES = (
    constant_iota,
    view_of_iota,
    combine_iotas,
    decide_comparison,
    trust_index_in_range,
    gather_as_slices,
)
