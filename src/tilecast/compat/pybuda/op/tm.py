"""Ops that move elements, which PyBuda calls tensor manipulations."""

from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.formulas import Value, along, axis_of, narrowed, stacked, tiled, unsqueezed
from tilecast.compat.pybuda.op.definition import pybuda_op
from tilecast.compat.pybuda.utils import TILE_DIM
from tilecast.compat.refusals import Misuse, refuse_options, refusing

__getattr__ = refusing("pybuda.op.tm")


@pybuda_op
def Reshape(operandA: Value, shape: Sequence[int]) -> Value:
    return ops.reshape(operandA, shape)


@pybuda_op
def Transpose(
    operandA: Value, dim0: int, dim1: int, z_dim_slice: int = -1, out_dtype: Any = None
) -> Value:
    """The last two say how the chip lays out and stores the result."""
    return ops.swapaxes(operandA, dim0, dim1)


@pybuda_op
def Unsqueeze(operandA: Value, dim: int) -> Value:
    return unsqueezed(operandA, dim)


@pybuda_op
def Squeeze(operandA: Value, dim: int) -> Value:
    axis, sizes = axis_of(operandA, dim), enumerate(operandA.shape)
    return ops.reshape(operandA, [size for at, size in sizes if (at, size) != (axis, 1)])


@pybuda_op
def Index(operandA: Value, dim: int, start: int, stop: int | None = None, stride: int = 1) -> Value:
    if stop is None:
        return narrowed(operandA, dim, start, 1)
    return operandA[(*[slice(None)] * axis_of(operandA, dim), slice(start, stop, stride))]


@pybuda_op
def Narrow(operandA: Value, dim: int, start: int, length: int, original_length: int) -> Value:
    return narrowed(operandA, dim, start, length)


@pybuda_op
def Broadcast(operandA: Value, dim: int, shape: int) -> Value:
    sizes = [*operandA.shape]
    sizes[axis_of(operandA, dim)] = shape
    return ops.broadcast_to(operandA, sizes)


@pybuda_op
def Repeat(operandA: Value, factors: Sequence[int]) -> Value:
    return tiled(operandA, factors)


@pybuda_op
def Concatenate(*operands: Value, axis: int) -> Value:
    return ops.concat(operands, axis)


@pybuda_op
def Stack(*operands: Value, axis: int) -> Value:
    return stacked(operands, axis)


@pybuda_op
def HSlice(operandA: Value, slices: int) -> Value:
    """[w, z, r, slices * c] to [w, z * slices, r, c]. The result has at least four dimensions."""
    *outer, z, r, c = _with_ones(operandA, 4)
    parts = ops.reshape(operandA, [*outer, z, r, slices, share(c, slices)])
    return ops.reshape(ops.swapaxes(parts, -2, -3), [*outer, z * slices, r, c // slices])


@pybuda_op
def HStack(operandA: Value, slices: int = -1) -> Value:
    """The inverse of `HSlice`. By default all of z is joined."""
    *outer, z, r, c = _with_ones(operandA, 3)
    slices = z if slices == -1 else slices
    parts = ops.reshape(operandA, [*outer, share(z, slices), slices, r, c])
    return ops.reshape(ops.swapaxes(parts, -2, -3), [*outer, z // slices, r, slices * c])


@pybuda_op
def VSlice(operandA: Value, slices: int) -> Value:
    """[w, z, slices * r, c] to [w, z * slices, r, c]."""
    *outer, z, r, c = _with_ones(operandA, 3)
    return ops.reshape(operandA, [*outer, z * slices, share(r, slices), c])


@pybuda_op
def VStack(operandA: Value, slices: int = -1) -> Value:
    """The inverse of `VSlice`. By default all of z is joined."""
    *outer, z, r, c = _with_ones(operandA, 3)
    slices = z if slices == -1 else slices
    return ops.reshape(operandA, [*outer, share(z, slices), slices * r, c])


@pybuda_op
def Select(operandA: Value, dim: int, index: int | Sequence[int], stride: int = 0) -> Value:
    """From each stretch of `stride` elements, a (start, length). Past the end there are zeros."""
    axis = axis_of(operandA, dim)
    start, length = (index, 1) if isinstance(index, int) else index
    size = operandA.shape[axis]
    stride = stride or size
    if not 0 < start + length <= stride <= size or start < 0:
        raise Misuse(f"cannot take {length} from {start} on, in steps of {stride} of {size}")
    steps = ops.arange(len(range(start, size, stride)) * length, like=operandA)
    places = start + ops.floor_divide(steps, length) * stride + ops.remainder(steps, length)
    return ops.gather(_extended(operandA, axis, 0, length), places, axis)


@pybuda_op
def AdvIndex(operandA: Value, operandB: Value, dim: int = 0) -> Value:
    """Indices of several dimensions give a leading 1, which may be one that the table has."""
    refuse_options("pybuda.op.AdvIndex", dim=dim != 0)
    if len(operandB.shape) <= 1:
        return ops.gather(operandA, operandB)
    is_batched = len(operandA.shape) > len(operandB.shape) and operandA.shape[0] == 1
    return ops.gather(operandA if is_batched else operandA[None], operandB, 1)


@pybuda_op
def IndexCopy(operandA: Value, index: Value, value: Value, dim: int) -> Value:
    places = ops.broadcast_to(along(index, operandA, dim), value.shape)
    return ops.put_along_axis(operandA, places, value, dim)


@pybuda_op
def BinaryStack(operandA: Value, operandB: Value, dim: int) -> Value:
    return _interleaved([operandA, operandB], dim)


@pybuda_op
def Interleave(*operands: Value, axis: int, stride: int) -> Value:
    refuse_options("pybuda.op.Interleave", stride=stride != 1)
    return _interleaved(operands, axis)


@pybuda_op
def PixelShuffle(operandA: Value, upscale_factor: int) -> Value:
    *outer, z, r, c = operandA.shape
    factor, channels = upscale_factor, share(z, upscale_factor**2)
    blocks = ops.reshape(operandA, [-1, factor, factor, r, c])
    spread = ops.transpose(blocks, [0, 3, 1, 4, 2])
    return ops.reshape(spread, [*outer, channels, r * factor, c * factor])


@pybuda_op
def Pad(
    operandA: Value, pad: Sequence[int], mode: str = "constant", channel_last: bool = False
) -> Value:
    """`pad` is (left, right) or (left, right, top, bottom)."""
    if len(pad) not in (2, 4) or mode not in ("constant", "replicate", "reflect"):
        raise Misuse(f"cannot pad by {pad} with mode={mode!r}")
    for at, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        axis = axis_of(operandA, -1 - at - channel_last)
        if mode == "constant":
            operandA = _extended(operandA, axis, before, after)
            continue
        last = operandA.shape[axis] - 1
        if mode == "reflect" and max(before, after) > last:
            raise Misuse(f"cannot reflect {max(before, after)} of {last + 1} elements")
        places = ops.arange(-before, last + 1 + after, like=operandA)
        inside = last - abs(last - abs(places)) if mode == "reflect" else ops.clip(places, 0, last)
        operandA = ops.gather(operandA, inside, axis)
    return operandA


@pybuda_op
def PadTile(operandA: Value, dim: int, original_length: int) -> Value:
    axis = axis_of(operandA, dim)
    return _extended(operandA, axis, 0, -operandA.shape[axis] % TILE_DIM)


@pybuda_op
def BudaPad(operandA: Value, paddings: Sequence[int], value: float) -> Value:
    """So many more tiles of `value`, for rows and for columns, after zeros fill the last."""
    pairs = zip(paddings, operandA.shape[-2:], strict=True)
    filled = ops.pad(operandA, [(0, -size % TILE_DIM if tiles else 0) for tiles, size in pairs])
    return ops.pad(filled, [(0, tiles * TILE_DIM) for tiles in paddings], value)


@pybuda_op
def BudaUnpad(operandA: Value, original_length: Sequence[int], paddings: Sequence[int]) -> Value:
    rows, columns = original_length
    return narrowed(narrowed(operandA, -2, 0, rows), -1, 0, columns)


def _extended(x: Value, axis: int, before: int, after: int) -> Value:
    return ops.pad(x, [(before, after), *[(0, 0)] * (len(x.shape) - axis - 1)])


def _interleaved(parts: Sequence[Value], dim: int) -> Value:
    axis, shape = axis_of(parts[0], dim), parts[0].shape
    return ops.reshape(stacked(parts, axis + 1), [*shape[:axis], -1, *shape[axis + 1 :]])


def _with_ones(x: Value, least_rank: int) -> tuple[int, ...]:
    return (1,) * (least_rank - len(x.shape)) + x.shape


def share(size: int, slices: int) -> int:
    if slices < 1 or size % slices:
        raise Misuse(f"{size} does not divide into {slices} slices")
    return size // slices
