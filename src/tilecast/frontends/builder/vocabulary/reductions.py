"""Ops along axes. `axis` is one, several, or None for all."""

from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.operation import always
from tilecast.frontends.builder.vocabulary.definition import (
    Axes,
    axes_of,
    axis_of,
    counted,
    floats,
    operation,
)
from tilecast.ir import ops
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import at_most, product
from tilecast.library import reductions, sorting


@operation
def sum_(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The sum. That of narrow integers or of bools is int64."""
    return _reduced("add", counted(x), axis, keepdims)


@operation
def prod(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The product. That of narrow integers or of bools is int64."""
    return _reduced("multiply", counted(x), axis, keepdims)


@operation
def max_(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The greatest element, or NaN if there is one."""
    return _reduced("maximum", x, axis, keepdims)


@operation
def min_(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The least element, or NaN if there is one."""
    return _reduced("minimum", x, axis, keepdims)


@operation
def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The arithmetic mean."""
    (x,) = floats(x)
    return sum_(x, axis, keepdims) / product(x.shape[it] for it in axes_of(x, axis))


@operation
def var(x: Value, axis: Axes = None, keepdims: bool = False, correction: int = 0) -> Value:
    """The variance: the sum of squared deviations, over the count less `correction`."""
    return _kept(reductions.variance(floats(x)[0], axes_of(x, axis), correction), x, axis, keepdims)


@operation
def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The first position of the greatest element. With no axis, it counts in row-major order."""
    return _position_of("maximum", x, axis, keepdims)


@operation
def argmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The first position of the least element. With no axis, it counts in row-major order."""
    return _position_of("minimum", x, axis, keepdims)


@operation
def cumsum(x: Value, axis: int) -> Value:
    """The running sum, each element included."""
    return ops.Scan("add", axis_of(x, axis))(counted(x))


@operation
def cumprod(x: Value, axis: int) -> Value:
    """The running product, each element included."""
    return ops.Scan("multiply", axis_of(x, axis))(counted(x))


@operation
def softmax(x: Value, axis: Axes = -1) -> Value:
    """Exponentials that sum to one. Several axes are normalised as one."""
    is_of_rows = axes_of(x, axis) == [x.rank - 1]  # which may be empty
    axes = axes_of(x, axis) if is_of_rows else _axes_with_elements(x, axis)
    return reductions.softmax(floats(x)[0], axes)


@operation
def log_softmax(x: Value, axis: Axes = -1) -> Value:
    """The logarithm of `softmax`, without its underflow."""
    return reductions.log_softmax(floats(x)[0], _axes_with_elements(x, axis))


@operation
def sort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    """The elements in order along `axis`. NaN is the largest."""
    return sorting.leading(x, x.shape[axis_of(x, axis)], axis_of(x, axis), descending)[0]


@operation
def argsort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    """The positions that would sort x along `axis`. Of equals, the first leads."""
    return sorting.leading(x, x.shape[axis_of(x, axis)], axis_of(x, axis), descending)[1]


def top_k(x: Value, k: int, axis: int = -1, largest: bool = True) -> tuple[Value, Cell]:
    """The `k` largest or smallest in order, and their positions. Of equals, the first leads."""
    axis = axis_of(x, axis)
    require(k >= 0 and not at_most(x.shape[axis], k - 1), f"axis {axis} has no {k} elements")
    values, positions = sorting.leading(x, k, axis, largest)
    return values, Cell.rounded(positions, "int64")  # `dtype=` is for the values alone


operation(top_k, results=always(2))


def _reduced(function: str, x: Value, axis: Axes, keepdims: bool) -> Value:
    over = axes_of(x, axis) if function in ("add", "multiply") else _axes_with_elements(x, axis)
    return _kept(ops.reduce(function, x, over), x, axis, keepdims)


def _axes_with_elements(x: Value, axis: Axes) -> list[int]:
    over = axes_of(x, axis)
    require(all(x.shape[at] != 0 for at in over), "there is no element to choose")
    return over


def _kept(reduced: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
    over = axes_of(x, axis)
    kept = [size for at, size in enumerate(x.shape) if at not in over]
    return reduced if keepdims else ops.reshape(reduced, kept)


def _position_of(function: str, x: Value, axis: int | None, keepdims: bool) -> Value:
    if axis is None:
        position = _position_of(function, ops.reshape(x, (x.type.elements,)), 0, False)
        return ops.with_rank(position, x.rank) if keepdims else position
    _, places = reductions.extreme_and_place(function, x, *_axes_with_elements(x, axis))
    return _kept(places, x, axis, keepdims)
