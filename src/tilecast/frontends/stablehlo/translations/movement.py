"""Ops that create elements, or move them."""

from collections.abc import Sequence
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size, at_most, ceildiv, maximum
from tilecast.library.complex_numbers import Complex
from tilecast.library.movement import flip


@translates("constant", "chlo.constant", "arith.constant")
def constant(op: MlirOp) -> Value | Complex:
    return op.importer.constants.value_of(op.mlir)


@translates("chlo.constant_like")
def constant_like(op: MlirOp, x: Value) -> Value:
    return ops.broadcast(ops.constant(op["value"], op.dtype), x.shape)


@translates("iota", "dynamic_iota")
def iota(op: MlirOp, sizes: Value | None = None) -> Value:
    shape, axis = _shape(op, sizes), op["iota_dimension"]
    return ops.broadcast(ops.cast(ops.arange(shape[axis], axis, len(shape)), op.dtype), shape)


@translates("get_dimension_size")
def size_along(op: MlirOp, x: Value) -> Value:
    return ops.as_value(x.shape[op["dimension"]], op.dtype)


@translates("@shape_assertion")
def assert_shape(op: MlirOp, condition: Value, *_: Value) -> list[Value]:
    """JAX's message has a preamble, then the condition, then the whole specification."""
    sentences = op["error_message"].split(". ")
    op.shapes.demand(condition, f"other sizes ({sentences[min(1, len(sentences) - 1)]})")
    return []


@translates("reshape", "dynamic_reshape")
def reshape(op: MlirOp, x: Value, sizes: Value | None = None) -> Value:
    return ops.reshape(x, _shape(op, sizes))


@translates("transpose")
def transpose(op: MlirOp, x: Value) -> Value:
    return ops.transpose(x, op["permutation"])


@translates("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(op: MlirOp, x: Value, sizes: Value | None = None) -> Value:
    shape, axes = _shape(op, sizes), op["broadcast_dimensions"]
    kept = [None if size == 1 else shape[axis] for size, axis in zip(x.shape, axes, strict=True)]
    return ops.broadcast(spread(op.shapes.conformed(x, kept), axes, len(shape)), shape)


@translates("broadcast")
def broadcast(op: MlirOp, x: Value) -> Value:
    return ops.broadcast(x, (*op["broadcast_sizes"], *x.shape))


@translates("concatenate")
def concatenate(op: MlirOp, *parts: Value) -> Value:
    axis = op["dimension"]
    shape = [None if at == axis else size for at, size in enumerate(parts[0].shape)]
    return ops.concat([op.shapes.conformed(part, shape) for part in parts], axis)


@translates("slice")
def cut(op: MlirOp, x: Value) -> Value:
    return sliced(x, op["start_indices"], op["limit_indices"], op["strides"])


@translates("reverse")
def reverse(op: MlirOp, x: Value) -> Value:
    return flip(x, op["dimensions"])


@translates("pad", "dynamic_pad")
def pad(op: MlirOp, x: Value, fill: Value, *dynamic: Value) -> Value:
    static = (op[name] for name in ("edge_padding_low", "edge_padding_high", "interior_padding"))
    settings = map(op.shapes.sizes, dynamic) if dynamic else static
    for axis, (before, after, between) in enumerate(zip(*settings, strict=True)):
        x = padded(x, axis, fill, before, after, between)
    return x


@translates("optimization_barrier", "sdy.sharding_constraint", "tensor.cast")
@translates("@Sharding", "@LayoutConstraint", "@annotate_device_placement")
def pass_on(op: MlirOp, *operands: Any) -> list[Any]:
    return list(operands)


@translates("tuple")
def pack(op: MlirOp, *operands: Any) -> tuple[Any, ...]:
    return operands


@translates("get_tuple_element")
def unpack(op: MlirOp, operands: tuple[Any, ...]) -> Any:
    return operands[op["index"]]


def fixed(sizes: Sequence[Size], what: str) -> tuple[int, ...]:
    numbers = tuple(size for size in sizes if isinstance(size, int))
    if len(numbers) != len(sizes):
        raise UnsupportedError(f"{what} depends on the size of an input")
    return numbers


def spread(x: Value, axes: Sequence[int], rank: int) -> Value:
    """x with each of its axes at the place in `axes`, and size 1 at the others."""
    if x.rank == 0:
        return x
    sizes = dict(zip(axes, x.shape, strict=True))
    return ops.reshape(placed(x, axes), [sizes.get(axis, 1) for axis in range(rank)])


def placed(x: Value, places: Sequence[int]) -> Value:
    """x with its axes in the order of their `places`."""
    return ops.transpose(x, sorted(range(x.rank), key=places.__getitem__))


def sliced(x: Value, starts: Sequence[Size], stops: Sequence[Size], steps: Sequence[Size]) -> Value:
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        x = strided(x, axis, start, stop, *fixed([step], "a stride"))
    return x


def strided(x: Value, axis: int, start: Size, stop: Size, step: int) -> Value:
    if step == 1:
        return ops.narrow(x, axis, start, stop - start)
    return ops.Slice(axis, start, ceildiv(stop - start, step), step)(x)


def padded(x: Value, axis: int, fill: Value, before: Size, after: Size, between: Size = 0) -> Value:
    """A negative margin crops."""

    def margin(like: Value, at: int, length: Size) -> Value:
        return ops.broadcast(fill, ops.with_axis(like.shape, at, maximum(length, 0)))

    length = x.shape[axis]
    if between != 0 and not at_most(length, 1):
        apart = ops.reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
        apart = ops.concat([apart, margin(apart, axis + 1, between)], axis + 1)
        x = ops.reshape(apart, ops.with_axis(x.shape, axis, length * (between + 1)))
        after -= between
    length = before + x.shape[axis] + after
    x = ops.concat([margin(x, axis, before), x, margin(x, axis, after)], axis)
    return ops.narrow(x, axis, maximum(-before, 0), length)


def _shape(op: MlirOp, sizes: Value | None) -> tuple[Size, ...]:
    return op.shape if sizes is None else tuple(op.shapes.sizes(sizes))
