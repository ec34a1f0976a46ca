"""Keeps images channels-last from one convolution to the next.

The transpose back to channels-first is moved past whatever follows it, until it meets the
transpose before the next convolution and the two cancel.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilecast.ir import ops
from tilecast.ir.graph import Op, Pointwise, Value
from tilecast.passes.rewrite import rule
from tilecast.passes.static import is_static


@rule(Pointwise)
def compute_channels_last(value: Value, op: Op, *operands: Value) -> Value | None:
    if not _mostly_channels_last([operand for operand in operands if operand.shape == value.shape]):
        return None
    return _to_first(op(*(_to_last(operand, value.rank) for operand in operands)))


@rule(ops.Concat, ops.Slice)
def cut_channels_last(value: Value, op: ops.Concat | ops.Slice, *operands: Value) -> Value | None:
    if not _mostly_channels_last(operands):
        return None
    turned = replace(op, axis=_first_order(value.rank)[op.axis])
    return _to_first(turned(*(_to_last(operand, value.rank) for operand in operands)))


@rule(ops.Reduce)
def reduce_channels_last(value: Value, op: ops.Reduce, x: Value) -> Value | None:
    if not _mostly_channels_last([x]):
        return None
    axes = (_first_order(x.rank)[axis] for axis in op.over)
    return _to_first(ops.reduce(op.function, x.operands[0], axes))


def _mostly_channels_last(operands: Sequence[Value]) -> bool:
    """Whether some were channels-last a moment ago, and the others cost nothing to turn."""
    others = [it for it in operands if it.rank < 3 or it.op != ops.Transpose(_first_order(it.rank))]
    free = (isinstance(it.op, ops.Broadcast) or is_static(it) for it in others)
    return len(others) < len(operands) and all(free)


def _first_order(rank: int) -> tuple[int, ...]:
    return 0, rank - 1, *range(1, rank - 1)


def _to_first(x: Value) -> Value:
    return ops.transpose(x, _first_order(x.rank))


def _to_last(x: Value, rank: int) -> Value:
    return ops.transpose(ops.with_rank(x, rank), (0, *range(2, rank), 1)) if x.rank else x
