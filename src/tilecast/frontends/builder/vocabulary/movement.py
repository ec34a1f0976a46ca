"""Ops that move elements. Each gives a new tensor, never a view."""

from collections.abc import Callable, Sequence
from typing import Any

from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.vocabulary.definition import (
    Term,
    axes_of,
    axis_of,
    checked,
    integers,
    operation,
    unify,
)
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL
from tilecast.ir.graph import Value, require
from tilecast.ir.ops.scalars import scalar_function
from tilecast.ir.sizes import (
    Expr,
    Size,
    at_most,
    ceildiv,
    exact_quotient,
    maximum,
    minimum,
    product,
)
from tilecast.library import movement

MOST_PARTS = 4096

_COMBINERS = ("add", "multiply", "maximum", "minimum")


@operation
def copy(x: Value) -> Value:
    """A new tensor with the same values."""
    return x


@operation
def arange(
    start: Size, stop: Size | None = None, step: int = 1, *, like: Cell | None = None
) -> Value:
    """The integers of Python's `range`, whose ends may be sizes. They go where `like` is.

    That is any tensor of the same graph or device. Without it, the result is an eager tensor.
    """
    first, last = (0, start) if stop is None else (start, stop)
    numbers = [number for number in (first, last, step) if isinstance(number, int)]
    require(step != 0 and max(map(abs, numbers)) < 2**62, "the step is 0, or a number is too large")
    length = maximum(ceildiv(last - first if step > 0 else first - last, abs(step)), 0)
    return ops.Iota((length,), first + step * ops.position(0))()


@operation
def assign(destination: Cell, source: Term) -> Cell:
    """Overwrite `destination` in place with a tensor of its shape, or a number. Gives it back."""
    if isinstance(source, Value):
        require(source.shape == destination.shape, "the shapes differ")
    else:
        source = ops.broadcast(unify(destination.read(), source)[1], destination.shape)
    destination.write(source)
    return destination


@operation
def reshape(x: Value, shape: Sequence[Size] | Callable[..., Sequence[Size]]) -> Value:
    """The same elements in another shape, which may hold one -1, or be a function of x's shape."""
    sizes = _sizes(shape(list(x.shape)) if callable(shape) else shape, least=-1)
    if -1 in sizes:
        known = product(size for size in sizes if size != -1)
        require(sizes.count(-1) == 1 and known != 0, f"the -1 in {sizes} could be any size")
        sizes[sizes.index(-1)] = x.type.elements // known
    return ops.reshape(x, sizes)


@operation
def transpose(x: Value, order: Sequence[int] | None = None) -> Value:
    """Axis i of the result is axis `order[i]` of x. By default the axes are reversed."""
    axes = axes_of(x, order)
    require(len(axes) == x.rank, f"{order} does not name every axis")
    return ops.transpose(x, reversed(axes) if order is None else axes)


@operation
def swapaxes(x: Value, first: int, second: int) -> Value:
    """x with two axes exchanged."""
    return ops.swap_axes(x, axis_of(x, first), axis_of(x, second))


@operation
def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    """x repeated along its axes of size 1, and along new leading ones."""
    return ops.broadcast(x, _sizes(shape))


@operation
def repeat(x: Value, times: int, axis: int) -> Value:
    """Each slice along `axis`, so many times in a row."""
    return movement.repeat(x, axis_of(x, axis), *_sizes([times]))


@operation
def roll(x: Value, shift: int, axis: int) -> Value:
    """x moved along `axis`. What leaves at one end comes back at the other."""
    axis = axis_of(x, axis)
    require(abs(shift) < 2**62, "the shift is too large")
    return movement.roll(x, axis, shift)


@operation
def concat(tensors: Sequence[Value], axis: int = 0) -> Value:
    """The tensors one after another along `axis`."""
    require(len(tensors) <= MOST_PARTS, f"there are over {MOST_PARTS} tensors")
    return ops.Concat(axis_of(tensors[0], axis))(*unify(*tensors))


def split(x: Value, parts: int | Sequence[Size], axis: int = 0) -> tuple[Value, ...]:
    """x cut along `axis` into a number of equal parts, or into parts of the given sizes."""
    axis = axis_of(x, axis)
    length = x.shape[axis]
    require(0 < _part_count(x, parts) <= MOST_PARTS, f"there must be 1 to {MOST_PARTS} parts")
    if isinstance(parts, int):
        require(exact_quotient(length, parts) is not None, f"{length} is no multiple of {parts}")
        parts = [length // parts] * parts
    sizes = _sizes(parts)
    require(sum(sizes) == length, f"{sizes} does not add up to {length}")
    return tuple(movement.split(x, axis, sizes))


def _part_count(x: object = None, parts: Any = 0, *_: object, **__: object) -> int:
    count = len(parts) if isinstance(parts, Sequence) else parts
    return min(count, MOST_PARTS + 1) if isinstance(count, int) else 0


operation(split, results=_part_count)


@operation
def pad(x: Value, widths: Sequence[Sequence[Size]], value: float = 0) -> Value:
    """x with a margin of `value`. `widths` has (before, after) for each of the last axes."""
    are_pairs = len(widths) <= x.rank and all(len(pair) == 2 for pair in widths)
    require(are_pairs, f"{widths} is not a pair of widths for each of the last axes")
    x, _ = unify(x, bool(value) if x.dtype == BOOL and value in (0, 1) else value)
    for axis, pair in enumerate(widths, x.rank - len(widths)):
        before, after = _sizes(pair)
        x = ops.pad(x, axis, before, after, value)
    return x


@operation
def index(x: Value, key: Any) -> Value:
    """x[key], for integers, slices, None and an ellipsis."""
    keys = list(key) if isinstance(key, tuple) else [key]
    unnamed = x.rank - sum(it is not None and it is not ... for it in keys)
    require(unnamed >= 0 and keys.count(...) <= 1, f"{key} has too many parts")
    gap = keys.index(...) if ... in keys else len(keys)
    keys[gap : gap + 1] = [slice(None)] * unnamed
    shape: list[Size] = []
    axis = 0
    for part in keys:
        if part is None:
            shape.append(1)
            continue
        if isinstance(part, slice):
            x = _sliced(x, axis, part)
            shape.append(x.shape[axis])
        else:
            is_size = type(part) in (int, Expr)
            require(is_size, f"{part!r} is no integer or slice; `gather` takes tensors")
            x = ops.Slice(axis, movement.wrapped(part, x.shape[axis]), 1)(x)
        axis += 1
    return ops.reshape(x, shape)


@operation
def gather(table: Cell, indices: Value, axis: int = 0) -> Value:
    """Whole slices along `axis`, as `numpy.take`. An index past either end is an error."""
    axis = axis_of(table, axis)
    rows = _checked_indices(indices, table.shape[axis], "gather")
    keeps_rows = axis < len(table.shape) - 1
    return table.read(lambda x: movement.take(x, axis, rows), keeps_rows)


@operation
def take_along_axis(x: Value, indices: Value, axis: int = -1) -> Value:
    """Each element from its own place along `axis`. As in NumPy, the other axes broadcast."""
    axis = axis_of(x, axis)
    require(indices.rank == x.rank, "the indices need as many axes as the tensor")
    places = [ops.arange(size, at, x.rank) for at, size in enumerate(x.shape)]
    places[axis] = _checked_indices(indices, x.shape[axis], "take_along_axis")
    return ops.Gather()(x, *places)


@operation
def put_along_axis(
    x: Value, indices: Value, values: Term, axis: int = -1, combine: str | None = None
) -> Value:
    """A copy of x with `values` at the places that `take_along_axis` would read.

    Of equal indices the last wins, unless they `combine` by "add", "multiply", "maximum" or
    "minimum", with each other and with x. On the other axes, x may be longer than the indices.
    """
    axis = axis_of(x, axis)
    require(combine in (None, *_COMBINERS), f"{combine!r} is none of {', '.join(_COMBINERS)}")
    require(indices.rank == x.rank, "the indices need as many axes as the tensor")
    sizes = enumerate(zip(indices.shape, x.shape, strict=True))
    fits = all(at == axis or at_most(own, most) for at, (own, most) in sizes)
    require(fits, "the indices are longer than the tensor on another axis")
    places = [ops.arange(size, at, x.rank) for at, size in enumerate(indices.shape)]
    places[axis] = _checked_indices(indices, x.shape[axis], "put_along_axis")
    x, values = unify(x, values)
    if combine is None:
        return ops.Put()(x, values, *places)
    return ops.Scatter(scalar_function(ops.Elementwise(combine), x.dtype))(x, values, *places)


def _checked_indices(indices: Value, extent: Size, user: str) -> Value:
    """Negative indices count from the end."""
    places = checked(integers(indices, "the indices"), -extent, extent, user)
    return movement.wrapped_indices(places, extent)


def _sizes(sizes: Any, least: int = 0) -> list[Size]:
    are_sizes = isinstance(sizes, Sequence) and all(
        isinstance(size, Size) and not at_most(size, least - 1) for size in sizes
    )
    require(are_sizes, f"{sizes!r} is not a list of sizes")
    return list(sizes)


def _sliced(x: Value, axis: int, span: slice) -> Value:
    """Bounds are clamped as in Python."""
    size, step = x.shape[axis], 1 if span.step is None else span.step
    are_sizes = all(isinstance(it, Size | None) for it in (span.start, span.stop))
    require(are_sizes and isinstance(step, int) and step != 0, f"{span} is not of integers")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Size | None, default: Size) -> Size:
        if given is None:
            return default
        place = movement.wrapped(given, size)
        place = place if at_most(0, given) else maximum(place, low)
        return place if at_most(given, -1) else minimum(place, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = bound(span.start, first), bound(span.stop, last)
    length = maximum(ceildiv(stop - start if step > 0 else start - stop, abs(step)), 0)
    if step == 1 or length == 0:
        return ops.narrow(x, axis, maximum(start, 0), length)
    return ops.Slice(axis, start, length, step)(x)
