"""Resizing, one axis at a time."""

from dataclasses import dataclass

from tilecast.frontends.onnx.constants import literal
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, FLOATS, I64, Array, extremes
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size, maximum
from tilecast.library.antialiasing import filtered
from tilecast.library.movement import repeat, take
from tilecast.library.resizing import interpolate_at

_TRANSFORMS = (
    "asymmetric",  # the only one before opset 11
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_ROUNDINGS = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"


@dataclass(frozen=True)
class _Axis:
    """Places along it are worked out in float32, as ONNX Runtime does."""

    number: int
    old: Size
    new: Size
    scale: Value


@translates("Resize", "Upsample")
def resize(op: OnnxOp, x: Value, *operands: Value | None) -> Value:
    given = [
        own if own and own.type.elements != 0 else None for own in (*operands, None, None, None)
    ]
    roi, scales, sizes = (
        given[:3] if op.name == "Resize" and op.opset > 10 else (None, given[0], None)
    )
    scales = literal(op["scales"], F32) if op.opset < 9 else scales
    numbers = op.axes(x, op.get("axes") or range(x.rank))
    require((scales is None) != (sizes is None), "Resize takes either scales or sizes")
    axes = _by_sizes(op, x, numbers, sizes) if sizes else _by_scales(op, x, numbers, scales)
    mode = op.choice("mode", "nearest", "linear", "cubic", "bilinear")
    y = x if mode == "nearest" else ops.widen(x) if x.dtype in FLOATS else ops.cast(x, F32)
    is_cropped = op.choice("coordinate_transformation_mode", *_TRANSFORMS) == "tf_crop_and_resize"
    for at, axis in enumerate(axes):
        scale = op.shapes.known(axis.scale)
        if is_cropped:
            y = _cropped(op, y, axis, *_ends(roi, at, len(axes)))
        elif (times := _repeats(op, axis, scale)) is not None:
            y = repeat(y, axis.number, times) if times > 1 else y
        else:
            y = _sampled(op, y, axis, _places(op, axis))
    if y.dtype in FLOATS and x.dtype not in FLOATS:
        low, high = extremes(x.dtype)
        y = ops.elementwise("round", y).maximum(low).minimum(high)
    return ops.cast(y, x.dtype)


def _by_scales(op: OnnxOp, x: Value, numbers: list[int], scales: Value | None) -> list[_Axis]:
    assert scales is not None
    require(scales.shape == (len(numbers),), f"the scales {scales.type} do not suit {x.type}")
    axes = []
    for at, number in enumerate(numbers):
        scale, old = ops.reshape(ops.narrow(scales, 0, at, 1), ()), x.shape[number]
        (times,) = op.shapes.formulas(scale)
        scaled = ops.cast(ops.as_value(old, F32) * scale, I64)
        axes.append(
            _Axis(number, old, op.shapes.size(scaled) if times is None else old * times, scale)
        )
    return axes


def _by_sizes(op: OnnxOp, x: Value, numbers: list[int], sizes: Value) -> list[_Axis]:
    olds, news = [x.shape[number] for number in numbers], op.shapes.sizes(sizes)
    scales = [
        ops.constant(1, F32) if new == old else ops.as_value(new, F32) / old
        for old, new in zip(olds, news, strict=True)
    ]
    policy = op.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy != "stretch":
        stacked = ops.concat([ops.reshape(scale, (1,)) for scale in scales], 0)
        scale = ops.reduce("minimum" if policy == "not_larger" else "maximum", stacked, [0])
        scales = [ops.reshape(scale, ())] * len(olds)
        news = [op.shapes.size(ops.cast(scale * old + 0.5, I64)) for old in olds]
    return [*map(_Axis, numbers, olds, news, scales)]


def _repeats(op: OnnxOp, axis: _Axis, scale: Array | None) -> int | None:
    """How often each element is repeated, if that is all that happens."""
    if scale is None or not float(scale).is_integer() or axis.new != axis.old * int(scale):
        return None
    transform = op.get("coordinate_transformation_mode", "asymmetric")
    rounding = op.get("nearest_mode", "floor")
    is_plain = (transform, rounding) == ("asymmetric", "floor")
    is_centred = transform.endswith("half_pixel") and rounding.startswith("round")
    return (
        int(scale) if scale == 1 or (op["mode"] == "nearest" and (is_plain or is_centred)) else None
    )


def _places(op: OnnxOp, axis: _Axis) -> Value:
    """Where each new element lies among the old."""
    own, scale = ops.cast(ops.arange(axis.new), F32), axis.scale
    centres = (own + 0.5) / scale - 0.5
    match op.get("coordinate_transformation_mode", "asymmetric"):
        case "asymmetric":
            return own / scale
        case "align_corners":
            return own * (axis.old - 1) / maximum(axis.new - 1, 1)
        case "tf_half_pixel_for_nn":
            return (own + 0.5) / scale
        case "pytorch_half_pixel":
            return ops.select(ops.as_value(axis.new, I64) > 1, centres, 0)
        case "half_pixel_symmetric":
            return (axis.old - axis.new / scale) / 2 + centres
    return centres


def _sampled(op: OnnxOp, x: Value, axis: _Axis, places: Value) -> Value:
    if op["mode"] == "nearest":
        rounding = op.choice("nearest_mode", *_ROUNDINGS)
        if rounding.startswith("round"):
            is_down = rounding.endswith("floor")
            rounding, places = ("ceil", places - 0.5) if is_down else ("floor", places + 0.5)
        elif op.opset < 11:  # shrinking rounds up
            places = ops.select(axis.scale < 1, ops.elementwise("ceil", places), places)
        return take(x, axis.number, ops.cast(ops.elementwise(rounding, places), I64))
    slope = op["cubic_coeff_a"] if op["mode"] == "cubic" else None
    excludes_outside = bool(op.get("exclude_outside"))
    if op.get("antialias"):
        return filtered(x, axis.number, places, 1 / axis.scale, slope, excludes_outside)
    if slope is None:
        places = places.maximum(0).minimum(axis.old - 1)
    return interpolate_at(x, axis.number, places, slope, excludes_outside)


def _ends(roi: Value | None, at: int, count: int) -> list[Value]:
    require(
        bool(roi and roi.shape == (2 * count,)), "cropping takes a start and an end for each axis"
    )
    assert roi is not None
    return [ops.cast(ops.narrow(roi, 0, place, 1), F32) for place in (at, count + at)]


def _cropped(op: OnnxOp, x: Value, axis: _Axis, start: Value, end: Value) -> Value:
    own, last = ops.cast(ops.arange(axis.new), F32), axis.old - 1
    spread = start * last + own * (end - start) * last / maximum(axis.new - 1, 1)
    places = ops.select(ops.as_value(axis.new, I64) > 1, spread, (start + end) / 2 * last)
    is_inside = ops.reshape(
        (places >= 0) & (places <= last), (axis.new, *(1,) * (x.rank - axis.number - 1))
    )
    return ops.select(is_inside, _sampled(op, x, axis, places), op["extrapolation_value"])
