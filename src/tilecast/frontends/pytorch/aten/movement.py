"""Ops that rearrange, cut and join tensors."""

from collections.abc import Sequence
from typing import Any

from tilecast.frontends.pytorch.aten.operands import axis_of, converted, spelled_as
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import Size, maximum, minimum
from tilecast.library import movement
from tilecast.library.movement import wrapped


@translates("alias", "clone", "contiguous", "detach", "lift_fresh_copy", "resolve_conj")
@translates("to", "_to_copy", "type_as")
@translates("view.default", "_unsafe_view", "view_as", "reshape", "reshape_as")
@translates("flatten", "unflatten", "squeeze", "unsqueeze")
def same_elements(out: TensorType, x: Value, *_: Any, **__: Any) -> Value:
    return x


@translates("expand", "expand_as", "broadcast_to")
def expand(out: TensorType, x: Value, *_: Any, **__: Any) -> Value:
    return ops.broadcast(spelled_as(x, out.shape), out.shape)


@translates("meshgrid")
def grid(out: Sequence[TensorType], vectors: Sequence[Value], indexing: str = "ij") -> list[Value]:
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes = (ops.with_axis((1,) * len(axes), axis, out[0].shape[axis]) for axis in axes)
    return [
        ops.broadcast(ops.reshape(*it), out[0].shape) for it in zip(vectors, shapes, strict=True)
    ]


@translates("permute")
def permute(out: TensorType, x: Value, dims: Sequence[int]) -> Value:
    return ops.transpose(x, (axis_of(x, dim) for dim in dims))


@translates("transpose.int", "swapaxes", "swapdims", "t", "mT")
def transpose(out: TensorType, x: Value, first: int = -2, second: int = -1) -> Value:
    return ops.swap_axes(x, first, second) if x.rank > 1 else x


@translates("numpy_T")
def reverse_axes(out: TensorType, x: Value) -> Value:
    return ops.transpose(x, reversed(range(x.rank)))


@translates("movedim.int", "moveaxis.int")
def move_axis(out: TensorType, x: Value, source: int, destination: int) -> Value:
    return ops.moved(x, source, destination) if x.rank else x


@translates("slice.Tensor")
def slice_(out: TensorType, x: Value, dim: int, start: Size | None, end: Any, step: int) -> Value:
    axis = axis_of(x, dim)
    if out.shape[axis] == x.shape[axis]:
        return x
    return ops.Slice(axis, clamped(start or 0, x.shape[axis]), out.shape[axis], step)(x)


@translates("select.int")
def select(out: TensorType, x: Value, dim: int, index: Size) -> Value:
    return ops.narrow(x, dim, wrapped(index, x.shape[dim]), 1)


@translates("narrow.default")
def narrow(out: TensorType, x: Value, dim: int, start: Size, length: Size) -> Value:
    return ops.narrow(x, dim, wrapped(start, x.shape[dim]), length)


@translates("split", "split_with_sizes", "chunk")
def split(out: Sequence[TensorType], x: Value, sizes: Any, dim: int) -> list[Value]:
    return movement.split(x, axis_of(x, dim), [part.shape[dim] for part in out])


@translates("unbind.int")
def unbind(out: Sequence[TensorType], x: Value, dim: int) -> list[Value]:
    return [ops.narrow(x, dim, at, 1) for at in range(len(out))]


@translates("cat", "concat", "concatenate")
def concatenate(out: TensorType, parts: Sequence[Value], dim: int) -> Value:
    axis = dim % out.rank
    real = [part for part in parts if part.rank == out.rank]  # an empty vector may join anything
    shapes = (ops.with_axis(out.shape, axis, it.shape[axis]) for it in real)
    return ops.concat(
        [converted(it, out.dtype, shape) for it, shape in zip(real, shapes, strict=True)], axis
    )


@translates("stack")
def stack(out: TensorType, parts: Sequence[Value], dim: int) -> Value:
    shape = ops.with_axis(out.shape, dim % out.rank, 1)
    return concatenate(out, [ops.reshape(part, shape) for part in parts], dim)


@translates("repeat_interleave.self_int")
def repeat_each(
    out: TensorType, x: Value, repeats: Size, dim: int | None, output_size: Any
) -> Value:
    if dim is None or x.rank == 0:
        x, dim = movement.flatten(x), 0
    return movement.repeat(x, axis_of(x, dim), repeats)


@translates("repeat", "tile")
def repeat(out: TensorType, x: Value, repeats: Sequence[Size]) -> Value:
    return movement.tile(x, [*[1] * (out.rank - len(repeats)), *repeats])


@translates("flip")
def flip(out: TensorType, x: Value, dims: Sequence[int]) -> Value:
    return movement.flip(x, (axis_of(x, dim) for dim in dims)) if x.rank else x


@translates("diff")
def differences(out: TensorType, x: Value, times: int, dim: int, before: Any, after: Any) -> Value:
    x = concatenate(out, [it for it in (before, x, after) if it], dim) if times else x
    for _ in range(times):
        length = maximum(x.shape[dim] - 1, 0)
        earlier, later = (ops.narrow(x, dim, start, length) for start in (0, 1))
        x = later ^ earlier if x.dtype == BOOL else later - earlier
    return x


@translates("constant_pad_nd")
def pad(out: TensorType, x: Value, margins: Sequence[Size], fill: Any) -> Value:
    """A negative margin crops."""
    for axis, before, after in zip(
        range(x.rank - 1, -1, -1), margins[::2], margins[1::2], strict=False
    ):
        kept = x.shape[axis] + minimum(before, 0) + minimum(after, 0)
        cropped = ops.narrow(x, axis, maximum(-before, 0), kept)
        x = ops.pad(cropped, axis, maximum(before, 0), maximum(after, 0), fill)
    return x


def clamped(index: Size, extent: Size) -> Size:
    """The bound of a slice."""
    return minimum(maximum(wrapped(index, extent), 0), extent)
