"""Ops that read a tensor at positions which follow from a formula, one axis at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.aten.indexing import checked
from tilecast.frontends.pytorch.aten.movement import pad
from tilecast.frontends.pytorch.aten.operands import axis_of, converted
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS, I64
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import Size
from tilecast.library import antialiasing, movement, resizing

_SMALL_IMAGE = 128  # the most rows plus columns of a result


def _extend(mode: str, out: TensorType, x: Value, margins: Sequence[Size]) -> Value:
    for axis, before in zip(range(x.rank - 1, -1, -1), margins[::2], strict=False):
        x = movement.extend(x, axis, before, out.shape[axis] - x.shape[axis] - before, mode)
    return x


for _rank in "123":
    translates(f"reflection_pad{_rank}d")(partial(_extend, "reflect"))
    translates(f"replication_pad{_rank}d")(partial(_extend, "replicate"))


@translates("pad")
def pad_in_mode(out: TensorType, x: Value, margins: Sequence[Size], mode: str, fill: Any) -> Value:
    if mode == "constant":
        return pad(out, x, margins, 0 if fill is None else fill)
    return _extend(mode, out, x, margins)


@translates("roll")
def roll(out: TensorType, x: Value, shifts: Sequence[Size], dims: Sequence[int]) -> Value:
    x = x if dims and x.rank else movement.flatten(x)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        x = movement.roll(x, axis_of(x, dim), shift)
    return x


@translates("unfold")
def windows(out: TensorType, x: Value, dim: int, size: Size, step: Size) -> Value:
    if x.rank == 0:
        return ops.broadcast(x, out.shape)
    axis = axis_of(x, dim)
    formula = ops.position(0) * step + ops.position(1)
    return ops.moved(
        movement.take_by_formula(x, axis, [out.shape[axis], size], formula), axis + 1, -1
    )


@translates("diagonal.default")
def diagonal(out: TensorType, x: Value, offset: int, first: int, second: int) -> Value:
    table = movement.to_front(x, [axis_of(x, first), axis_of(x, second)])
    along = ops.arange(out.shape[-1])
    return ops.moved(ops.Gather()(table, along + max(-offset, 0), along + max(offset, 0)), 0, -1)


@translates("diagonal_scatter")
def replace_diagonal(
    out: TensorType, x: Value, source: Value, offset: int, first: int, second: int
) -> Value:
    pair = [axis_of(x, first), axis_of(x, second)]
    order = [*pair, *(axis for axis in range(x.rank) if axis not in pair)]
    table, along = ops.transpose(x, order), ops.arange(source.shape[-1])
    source = converted(ops.moved(source, -1, 0), x.dtype, (*along.shape, *table.shape[2:]))
    written = ops.Put()(table, source, along + max(-offset, 0), along + max(offset, 0))
    return ops.transpose(written, map(order.index, range(x.rank)))


@translates("as_strided")
def strided(
    out: TensorType, stored: Value, shape: Any, strides: Sequence[Size], offset: Size
) -> Value:
    """The importer gives the operand in the order that torch stores it, from its own start."""
    formula = offset + sum(ops.position(axis) * it for axis, it in enumerate(strides))
    return ops.Gather()(stored, checked(ops.Iota(out.shape, formula)(), stored.shape[0]))


def _nearest(shift: float, out: TensorType, x: Value, axis: int, size: Size, scale: Any) -> Value:
    step = resizing.step_of(x, axis, size, scale)
    if x.rank == 4 and not shift and scale is not None and scale not in (1, 2):
        # In a small image, torch copies an axis that keeps or doubles its size, whatever the scale.
        own, wanted = (ops.as_value(it, I64) for it in (x.shape[axis], size))
        is_small = ops.as_value(sum(out.shape[2:]), I64) <= _SMALL_IMAGE
        is_copied = is_small & (wanted.equals(own) | wanted.equals(2 * own))
        step = ops.select(is_copied, resizing.step_of(x, axis, size), step)
    return resizing.nearest(x, axis, size, step, shift)


def _interpolated(
    is_cubic: bool, corners: bool, x: Value, axis: int, size: Size, scale: Any
) -> Value:
    step = resizing.step_of(x, axis, size, scale)
    return resizing.interpolate(x, axis, size, step, is_cubic, corners)


def _resize(
    method: Callable[..., Value], out: TensorType, x: Value, scales: Sequence[Any]
) -> Value:
    """The `.vec` overloads give the scales as one list, and the others one by one."""
    if len(scales) == 1 and isinstance(scales[0], Sequence | None):
        scales = scales[0] or [None] * (x.rank - 2)
    for axis, scale in reversed(list(enumerate(scales, 2))):
        x = method(x, axis, out.shape[axis], scale)
    return x


def _upsample_nearest(shift: float, out: TensorType, x: Value, size: Any, *scales: Any) -> Value:
    return _resize(partial(_nearest, shift, out), out, x, scales)


def _upsample(
    is_cubic: bool, out: TensorType, x: Value, size: Any, corners: bool, *scales: Any
) -> Value:
    return _resize(partial(_interpolated, is_cubic, corners), out, x, scales)


def _antialias(
    is_cubic: bool, out: TensorType, x: Value, size: Any, corners: bool, *scales: Any
) -> Value:
    if corners or x.dtype not in FLOATS:
        raise UnsupportedError("antialiased resizing needs floats, and align_corners=False")

    def resized(x: Value, axis: int, size: Size, scale: Any) -> Value:
        step = resizing.step_of(x, axis, size, scale)
        is_copied = ops.as_value(size, I64).equals(x.shape[axis])  # whatever the scale
        return antialiasing.antialiased(x, axis, size, ops.select(is_copied, 1, step), is_cubic)

    return _resize(resized, out, x, scales)


for _rank in "123":
    translates(f"upsample_nearest{_rank}d")(partial(_upsample_nearest, 0))
    translates(f"_upsample_nearest_exact{_rank}d")(partial(_upsample_nearest, 0.5))
translates("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")(
    partial(_upsample, False)
)
translates("upsample_bicubic2d")(partial(_upsample, True))
translates("_upsample_bilinear2d_aa")(partial(_antialias, False))
translates("_upsample_bicubic2d_aa")(partial(_antialias, True))
