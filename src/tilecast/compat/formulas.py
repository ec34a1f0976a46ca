"""What several vendors have and `tc.ops` lacks, written in `tc.ops`."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from tilecast import ops
from tilecast.compat.refusals import Misuse

Value: TypeAlias = Any  # an operand of `tc.ops`, with a shape


def axis_of(x: Value, dim: int) -> int:
    return _within(len(x.shape), x, dim)


def new_axis_of(x: Value, dim: int) -> int:
    """The place for a new dimension, which may also come after the last."""
    return _within(len(x.shape) + 1, x, dim)


def _within(rank: int, x: Value, dim: int) -> int:
    if dim not in range(-rank, rank):
        raise Misuse(f"a tensor of shape {list(x.shape)} has no dim {dim!r}")
    return dim % rank


def unsqueezed(x: Value, dim: int) -> Value:
    axis = new_axis_of(x, dim)
    return ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def along(vector: Value, x: Value, dim: int) -> Value:
    """One element for each position along `dim`, so as to broadcast to x."""
    return ops.reshape(vector, (-1, *[1] * (len(x.shape) - axis_of(x, dim) - 1)))


def stacked(parts: Sequence[Value], dim: int) -> Value:
    return ops.concat([unsqueezed(part, dim) for part in parts], dim)


def narrowed(x: Value, dim: int, start: int, length: int) -> Value:
    axis = axis_of(x, dim)
    first = start + x.shape[axis] if start < 0 else start
    if not 0 <= first <= first + length <= x.shape[axis]:
        raise Misuse(f"dim {dim} of {list(x.shape)} has no {length} elements from {start} on")
    return x[(*[slice(None)] * axis, slice(first, first + length))]


def tiled(x: Value, counts: Sequence[int]) -> Value:
    """The whole tensor again and again, as `torch.Tensor.repeat`."""
    rank = max(len(x.shape), len(counts))
    counts, shape = ((1,) * (rank - len(it)) + tuple(it) for it in (counts, x.shape))
    pairs = [*zip(counts, shape, strict=True)]
    spaced = ops.reshape(x, [it for size in shape for it in (1, size)])
    copies = ops.broadcast_to(spaced, [it for pair in pairs for it in pair])
    return ops.reshape(copies, [*map(math.prod, pairs)])


def heaviside(x: Value, value: Value) -> Value:
    """0 below zero, `value` at it, and 1 above."""
    return ops.where(ops.equal(x, 0), value, ops.cast(x > 0, x.dtype))
