"""Ops whose results have sizes from data. The sizes in `out` mean nothing yet."""

from collections.abc import Sequence
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.aten.operands import axis_of
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import TensorType, Value
from tilecast.library import movement, selection


@translates("nonzero.default")
def nonzero(out: TensorType, x: Value) -> Value:
    return selection.nonzero(x)


@translates("masked_select.default")
def masked_select(out: TensorType, x: Value, mask: Value) -> Value:
    shape = ops.broadcast_shapes(x.shape, mask.shape)
    return selection.masked_select(ops.broadcast(x, shape), ops.broadcast(mask, shape))


@translates("_unique2.default")
def unique(out: Any, x: Value, is_sorted: bool, has_inverse: bool, has_counts: bool) -> list[Value]:
    return _asked_for(out, selection.unique(x), has_inverse, has_counts)


@translates("unique_consecutive.default")
def runs(out: Any, x: Value, has_inverse: bool, has_counts: bool, dim: int | None) -> list[Value]:
    if dim is not None and x.rank > 1:
        raise UnsupportedError(
            "unique_consecutive cannot compare whole slices", fix="leave out dim"
        )
    return _asked_for(out, selection.unique_consecutive(x), has_inverse, has_counts)


@translates("repeat_interleave.Tensor")
def repeated_places(out: TensorType, counts: Value, output_size: Any) -> Value:
    return selection.repeated_places(counts)


@translates("repeat_interleave.self_Tensor")
def repeat_each(
    out: TensorType, x: Value, counts: Value, dim: int | None, output_size: Any
) -> Value:
    x, axis = (movement.flatten(x), 0) if dim is None or not x.rank else (x, axis_of(x, dim))
    counts = movement.flatten(counts)
    if counts.shape == (1,):
        counts = ops.broadcast(counts, (x.shape[axis],))
    return movement.take(x, axis, selection.repeated_places(ops.reshape(counts, (x.shape[axis],))))


def _asked_for(out: Any, result: selection.Unique, *wanted: bool) -> list[Value]:
    """Torch gives an empty tensor for each part that is not wanted."""
    if any(is_wanted and it.dtype != I64 for it, is_wanted in zip(out[1:], wanted, strict=True)):
        problem = "this release of torch traces unique's inverse and counts in the wrong type"
        raise UnsupportedError(problem, fix="upgrade torch")
    extras: Sequence[Value] = result.inverse, result.counts
    empty = ops.broadcast(ops.constant(0, I64), (0,))
    return [
        result.values,
        *(it if asked else empty for it, asked in zip(extras, wanted, strict=True)),
    ]
