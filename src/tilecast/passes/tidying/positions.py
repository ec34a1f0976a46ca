"""Reasoning about integers that follow from positions alone, such as ranges and their sums."""

import operator
from collections.abc import Callable

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I64, INTEGERS, extremes
from tilecast.ir.graph import Op, Value
from tilecast.ir.ops.views import broadcast_index, unbroadcast
from tilecast.ir.sizes import Shape, Size, at_most, flatten, maximum, minimum, terms_of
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
    if (iota := _iota_in(x)) is None:
        return None
    formula = iota.at(op.locate(_positions(value.shape), x.shape))
    return ops.cast(ops.Iota(value.shape, formula)(), value.dtype)


@rule(ops.Cast)
def cast_iota_once(value: Value, op: ops.Cast, x: Value) -> Value | None:
    is_twice = isinstance(x.op, ops.Cast) and _iota_in(x)
    return ops.cast(x.operands[0], op.dtype) if is_twice else None


@rule(ops.Elementwise)
def combine_iotas(value: Value, op: ops.Elementwise, *operands: Value) -> Value | None:
    formulas = _formulas(operands, value.shape)
    if formulas is None or op.function not in _ARITHMETIC:
        return None
    formula = _ARITHMETIC[op.function](*formulas)
    terms = terms_of(formula)
    if len(terms) > _MOST_TERMS or any(abs(factor) > _LARGEST_FACTOR for _, factor in terms):
        return None
    return ops.cast(ops.Iota(value.shape, formula)(), value.dtype)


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
    """table[arange(n), arange(m)], with each range on an axis of its own, is a block of it."""
    picked = value.shape[: value.rank - table.rank + len(indices)]
    formulas = _formulas(indices, picked)
    ranges = [axis for axis, size in enumerate(picked) if size != 1]
    if formulas is None:
        return None
    starts = [ops.Iota(picked, formula).at((0,) * len(picked)) for formula in formulas]
    offsets = [formula - start for formula, start in zip(formulas, starts, strict=True)]
    if [it for it in offsets if it != 0] != list(map(ops.position, ranges)):
        return None
    lengths = iter(picked[axis] for axis in ranges)
    for axis, (start, offset) in enumerate(zip(starts, offsets, strict=True)):
        length = 1 if offset == 0 else next(lengths)
        if not at_most(0, start) or not at_most(start + length, table.shape[axis]):
            return None
        table = ops.narrow(table, axis, start, length)
    return ops.reshape(table, value.shape)


@rule(ops.Gather)
def gather_as_reshape(
    value: Value, op: Op, table: Value, index: Value, *others: Value
) -> Value | None:
    """Every row in turn, as where an exporter flattens a table to index it on several axes."""
    formulas = None if others else _formulas((index,), index.shape)
    is_whole = index.type.elements == table.shape[0]
    in_turn = formulas == [flatten(_positions(index.shape), index.shape)]
    return ops.reshape(table, value.shape) if is_whole and in_turn else None


def _positions(shape: Shape) -> Shape:
    return tuple(0 if size == 1 else ops.position(axis) for axis, size in enumerate(shape))


def _iota_in(x: Value) -> ops.Iota | None:
    """Also behind a cast that changes none of its values, as JAX's int32 ranges are."""
    is_cast = isinstance(x.op, ops.Cast) and x.dtype in INTEGERS
    iota = x.operands[0].op if is_cast else x.op
    if not isinstance(iota, ops.Iota):
        return None
    low, high = map(int, extremes(x.dtype))
    is_kept = not is_cast or (at_most(low, iota.anywhere()) and at_most(iota.anywhere(), high))
    return iota if is_kept else None


def _formulas(operands: tuple[Value, ...], shape: Shape) -> list[Size] | None:
    """Each operand's elements in terms of positions in `shape`, if all of them are known so."""
    formulas = []
    for x in map(unbroadcast, operands):
        if iota := _iota_in(x):
            formulas.append(iota.at(broadcast_index(_positions(shape), x.shape)))
        elif x.dtype in INTEGERS and scalar_of(x) is not None:
            formulas.append(scalar_of(x))
        else:
            return None
    return formulas
