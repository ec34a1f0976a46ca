"""Slices and padding, whose bounds may be numbers, sizes or data."""

from tilecast.frontends.onnx.translations.registry import OnnxOp, padded, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Value, require
from tilecast.ir.ops.views import views_behind
from tilecast.ir.sizes import Size, at_most, ceildiv, maximum, minimum
from tilecast.library.movement import take, take_by_formula, wrapped, wrapped_indices

_ENDLESS = 2**31 - 1  # from here on, exporters mean the end of the axis
_MOST_MARGIN = 2**31


@translates("Slice")
def slice_(op: OnnxOp, x: Value, *operands: Value | None) -> Value:
    starts, ends, axes, steps = padded(operands, 4)
    firsts, lasts = (
        op.shapes.formulas(bounds) if bounds else op[name]
        for bounds, name in [(starts, "starts"), (ends, "ends")]
    )
    sliced = op.axes(x, op.integers(axes, "axes") or range(len(firsts)))
    strides = op.integers(steps, "steps") or [1] * len(firsts)
    for at, (axis, first, last, step) in enumerate(
        zip(sliced, firsts, lasts, strides, strict=True)
    ):
        require(step != 0, "a slice has a step of zero")
        extent = x.shape[axis]
        if starts and ends and first is None and step == 1 and (span := _span(op, starts, ends)):
            places = ops.cast(ops.reshape(starts, ()), I64) + ops.arange(span)
            x = take(x, axis, ops.CheckIndex(0, extent)(places))
            continue
        high, low = (extent, 0) if step > 0 else (extent - 1, -1)
        first = _bound(op, first, starts, at, extent, 0, high)
        last = _bound(op, last, ends, at, extent, low, high)
        length = maximum(ceildiv(last - first if step > 0 else first - last, abs(step)), 0)
        step = max(-_ENDLESS, min(step, _ENDLESS))
        x = (
            ops.narrow(x, axis, first, length)
            if step == 1
            else ops.Slice(axis, first, length, step)(x)
        )
    return x


def _bound(
    op: OnnxOp, place: Size | None, given: Value | None, at: int, extent: Size, low: int, high: Size
) -> Size:
    """A place that may count from the end, brought to lie from `low` to `high`."""
    if place is None:
        assert given is not None
        own = wrapped_indices(ops.cast(ops.narrow(given, 0, at, 1), I64), extent)
        return minimum(op.shapes.size(own.maximum(low).minimum(high), -1), high)
    if isinstance(place, int) and abs(place) >= _ENDLESS:
        return high if place > 0 else minimum(low, high)
    return minimum(maximum(wrapped(place, extent), low), high)


def _span(op: OnnxOp, starts: Value, ends: Value) -> int | None:
    """The n of x[i : i + n] in a loop, where no size can come from data. It must fit."""
    if not op.importer.turns or starts.type.elements != 1:
        return None
    if (end := _unwrapped(ends)).op != ops.Elementwise("add"):
        return None
    for start, span in end.operands, end.operands[::-1]:
        if _is_same_number(start, starts) and (known := op.shapes.known(span)) is not None:
            return max(known.item(), 0)
    return None


def _unwrapped(number: Value) -> Value:
    """Before it was reshaped. A slice that picks it out of several is kept."""
    return [view for view in views_behind(number) if view.type.elements == 1][-1]


def _is_same_number(a: Value, b: Value) -> bool:
    a, b = _unwrapped(a), _unwrapped(b)
    return a is b or (isinstance(a.op, ops.Slice) and (a.op, a.operands) == (b.op, b.operands))


@translates("Pad")
def pad(
    op: OnnxOp,
    x: Value,
    pads: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value:
    margins = op.shapes.sizes(pads, -_MOST_MARGIN) if pads else op["pads"]
    widened = op.axes(x, op.integers(axes, "axes") or range(x.rank))
    require(len(margins) == 2 * len(widened), f"{len(margins)} pads do not suit {x.type}")
    mode = op.choice("mode", "constant", "reflect", "edge", "wrap")
    has_fill = fill and fill.type.elements != 0
    number = (
        ops.reshape(fill, ()) if fill and has_fill else ops.constant(op.get("value", 0), x.dtype)
    )
    for axis, before, after in zip(widened, margins, margins[len(widened) :], strict=False):
        if before != 0 or after != 0:
            if mode == "constant":
                x = _filled_around(x, axis, before, after, number)
            else:
                x = _extended(x, axis, before, after, mode)
    return x


def _filled_around(x: Value, axis: int, before: Size, after: Size, fill: Value) -> Value:
    """A negative margin cuts."""
    extent = x.shape[axis]
    if at_most(0, before) and at_most(0, after):
        start, end = (ops.broadcast(fill, ops.with_axis(x.shape, axis, n)) for n in (before, after))
        return ops.concat([start, x, end], axis)
    length = before + extent + after
    places = ops.arange(length, axis, x.rank) - before
    moved = take_by_formula(x, axis, [length], ops.position(0) - before)
    return ops.select((places >= 0) & (places < extent), moved, fill)


def _extended(x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    """Cuts come first. A margin may be longer than the axis, which is then repeated."""
    cut, length = maximum(-before, 0), before + x.shape[axis] + after
    extent = x.shape[axis] - cut - maximum(-after, 0)
    at = ops.position(0) - maximum(before, 0)
    if mode == "wrap":
        at %= maximum(extent, 1)
    elif mode == "reflect":
        period = maximum(2 * extent - 2, 1)
        at = minimum(at % period, period - at % period)
    return take_by_formula(ops.narrow(x, axis, cut, extent), axis, [length], at)
