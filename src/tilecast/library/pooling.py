"""Pooling, of images that are [batch, *space, channels]."""

from collections.abc import Sequence

from tilecast.ir import ops
from tilecast.ir.dtypes import I64, extremes
from tilecast.ir.graph import Value
from tilecast.ir.ops.windows import Margins, pad_image
from tilecast.ir.sizes import Size, ceildiv, exact_quotient, flatten, maximum, minimum, product
from tilecast.library.movement import take_by_formula


def max_pool(
    image: Value, windows: ops.Windows, padding: Sequence[int], places: Sequence[Size] | None = None
) -> Value:
    """`places` is the result's size, if its last windows may reach past the padding."""
    least, _ = extremes(image.dtype)
    padded = pad_image(image, _margins(image, windows, padding, places), least)
    return pooled("maximum", windows, padded)


def average_pool(
    image: Value,
    windows: ops.Windows,
    padding: Sequence[int],
    places: Sequence[Size] | None = None,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    """`places` is as for `max_pool`. What lies past the padding never counts."""
    sums = pooled("add", windows, pad_image(image, _margins(image, windows, padding, places)))
    covered = ops.constant(1, I64)
    for at, margin in enumerate(padding):
        start = ops.arange(sums.shape[at + 1], at + 1, sums.rank) * windows.strides[at] - margin
        counted = margin if counts_padding else 0
        stop = (start + windows.window[at]).minimum(image.shape[at + 1] + counted)
        covered *= stop - start.maximum(-counted)
    return sums / (divisor or ops.cast(covered, sums.dtype))


def adaptive_average_pool(image: Value, places: Sequence[Size]) -> Value:
    batch, *space, channels = image.shape
    shares = [exact_quotient(size, count) for size, count in zip(space, places, strict=True)]
    if None not in shares:
        split = [
            size for pair in zip(places, shares, strict=True) for size in pair if size is not None
        ]
        fine = ops.reshape(image, (batch, *split, channels))
        return ops.reshape(ops.mean(fine, range(2, fine.rank - 1, 2)), (batch, *places, channels))
    for axis, length in enumerate(places, 1):
        values, counts = _stretches(image, axis, length)
        is_own = ops.arange(values.shape[axis + 1], axis + 1, values.rank) < counts
        sums = ops.reduce("add", ops.select(is_own, values, 0), [axis + 1])
        means = sums / ops.cast(counts, sums.dtype)
        image = ops.reshape(means, ops.with_axis(image.shape, axis, length))
    return image


def adaptive_max_pool(image: Value, places: Sequence[Size]) -> tuple[Value, Value]:
    """Also gives the first place of each maximum, among the image's pixels."""
    space = image.shape[1:-1]
    pixel = flatten([ops.position(axis) for axis in range(len(space))], space)
    pixels = ops.broadcast(ops.Iota((*space, 1), pixel)(), image.shape)
    for axis, length in enumerate(places, 1):
        (values, _), (where, _) = (_stretches(x, axis, length) for x in (image, pixels))
        largest = ops.reduce("maximum", values, [axis + 1])
        is_largest = values.equals(largest) | values.differs(values)
        first = ops.reduce("minimum", ops.select(is_largest, where, product(space)), [axis + 1])
        shape = ops.with_axis(image.shape, axis, length)
        image, pixels = ops.reshape(largest, shape), ops.reshape(first, shape)
    return image, pixels


def _stretches(x: Value, axis: int, length: Size) -> tuple[Value, Value]:
    """x with an axis cut into `length` stretches that may share an end, and the size of each.

    The shorter stretches repeat their last element.
    """
    size, place = x.shape[axis], ops.position(0)
    start, stop = place * size // length, ceildiv((place + 1) * size, length)
    shape, formula = (length, ceildiv(size, length) + 1), minimum(start + ops.position(1), stop - 1)
    counts = ops.Iota((length, *(1,) * (x.rank - axis)), stop - start)()
    return take_by_formula(x, axis, shape, formula), counts


def _margins(
    image: Value, windows: ops.Windows, padding: Sequence[int], places: Sequence[Size] | None
) -> Margins:
    """The padding asked for, with more at the end where the result has a window that needs it."""
    if places is None:
        return tuple((margin, margin) for margin in padding)
    axes = zip(padding, places, windows.strides, windows.conditions(image.type), strict=True)
    return tuple(
        (margin, maximum((length - 1) * stride - slack - margin, margin))
        for margin, length, stride, slack in axes
    )


def pooled(function: str, windows: ops.Windows, image: Value) -> Value:
    spread = windows(image)
    reduced = ops.reduce(function, spread, range(image.rank - 1, spread.rank - 1))
    return ops.reshape(reduced, (*spread.shape[: image.rank - 1], image.shape[-1]))
