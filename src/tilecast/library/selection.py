"""Ops whose results have sizes from data. Call them while `collecting_effects`."""

from typing import NamedTuple

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I64
from tilecast.ir.graph import Value
from tilecast.ir.ops.found_sizes import found_size
from tilecast.ir.sizes import Size, maximum, product
from tilecast.library.movement import flatten, take_by_formula
from tilecast.library.sorting import leading

_NO_LIMIT = 2**62  # of a count; a sum of larger ones could wrap


class Unique(NamedTuple):
    values: Value
    inverse: Value  # each element's place among the values
    counts: Value


def true_indices(mask: Value) -> list[Value]:
    """For each axis, the index of every element that is not zero, in row-major order."""
    positions, indices = _true_positions(flatten(ops.cast(mask, BOOL))), []
    for axis in range(mask.rank):
        stride = maximum(product(mask.shape[axis + 1 :]), 1)
        indices.append(positions / stride)
        positions -= indices[-1] * stride
    return indices if mask.rank else [positions]


def nonzero(x: Value) -> Value:
    """[count, rank]: the indices of the elements that are not zero."""
    columns = [ops.reshape(index, (*index.shape, 1)) for index in true_indices(x)]
    return ops.narrow(ops.concat(columns, 1), 1, 0, x.rank)


def masked_select(x: Value, mask: Value) -> Value:
    """The elements of x where a mask of the same shape is true, as a vector."""
    return ops.Gather()(flatten(x), _true_positions(flatten(mask)))


def unique(x: Value) -> Unique:
    """In ascending order. Each NaN counts as a value of its own."""
    length = x.type.elements
    ordered, places = leading(flatten(x), length, 0, descending=False)
    runs = unique_consecutive(ordered)
    inverse = ops.Put()(_filled(0, length), runs.inverse, places)
    return runs._replace(inverse=ops.reshape(inverse, x.shape))


def unique_consecutive(x: Value) -> Unique:
    """One element for each run of equal ones, in row-major order."""
    flat, length = flatten(x), x.type.elements
    previous = take_by_formula(flat, 0, [length], ops.position(0) - 1)
    is_first = flat.differs(previous) | ops.arange(length).equals(0)
    starts = _true_positions(is_first)
    ends = ops.narrow(ops.concat([starts, _filled(length, 1)], 0), 0, 1, starts.shape[0])
    inverse = ops.reshape(_running_count(is_first) - 1, x.shape)
    return Unique(ops.Gather()(flat, starts), inverse, ends - starts)


def repeated_places(counts: Value) -> Value:
    """Each place of the vector, as many times as its element says."""
    counts = ops.CheckIndex(0, _NO_LIMIT // maximum(counts.shape[0], 1))(ops.cast(counts, I64))
    total = found_size(ops.reduce("add", counts, [0]))
    starts = ops.select(counts > 0, ops.Scan("add", 0)(counts) - counts, -1)
    marks = ops.Put()(_filled(0, total), ops.arange(counts.shape[0]), starts)
    return ops.Scan("maximum", 0)(marks)


def _true_positions(mask: Value) -> Value:
    count = found_size(ops.reduce("add", ops.cast(mask, I64), [0]))
    places = ops.select(mask, _running_count(mask) - 1, -1)  # `Put` drops what is out of range
    return ops.Put()(_filled(0, count), ops.arange(mask.shape[0]), places)


def _running_count(mask: Value) -> Value:
    return ops.Scan("add", 0)(ops.cast(mask, I64))


def _filled(number: Size, length: Size) -> Value:
    return ops.broadcast(ops.as_value(number, I64), (length,))
