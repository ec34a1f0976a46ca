"""Ops that read an image between its pixels."""

from tilecast.frontends.onnx.translations.convolution import Geometry, with_bias
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size, product, unflatten
from tilecast.library import movement
from tilecast.library.convolution import channels_first, channels_last
from tilecast.library.sampling import grid_sample, sample


@translates("GridSample")
def sample_grid(op: OnnxOp, x: Value, grid: Value) -> Value:
    mode = op.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi")
    padding = op.choice("padding_mode", "zeros", "border", "reflection")
    grid = op.shapes.conformed(grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2))
    return channels_first(grid_sample(channels_last(x), grid, mode, padding, op["align_corners"]))


@translates("RoiAlign")
def align_regions(op: OnnxOp, x: Value, boxes: Value, images: Value) -> Value:
    """Samples lie as [region, row of bins, column of bins, row in a bin, column in a bin]."""
    op.choice("mode", "avg")
    is_centred = op.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    count, shift = images.shape[0], 0.5 if is_centred == "half_pixel" else 0
    boxes = ops.widen(op.shapes.conformed(boxes, (count, 4))) * op["spatial_scale"] - shift
    sides = [ops.reshape(side, (count, 1, 1, 1, 1)) for side in movement.split(boxes, 1, [1] * 4)]
    places, weights = [], ops.constant(1, boxes.dtype)
    for axis, bins in enumerate([op["output_height"], op["output_width"]]):
        start, end = sides[1 - axis], sides[3 - axis]
        width = (end - start if shift else (end - start).maximum(1)) / bins
        samples, most = _sample_counts(op, width)
        within = ops.cast(ops.arange(most, 3 + axis, 5), width.dtype)
        corner = start + ops.cast(ops.arange(bins, 1 + axis, 5), width.dtype) * width
        places.append(at := corner + (within + 0.5) * width / samples)
        counts = (within < samples) & (at >= -1) & (at <= x.shape[2 + axis])
        weights *= ops.select(counts, 1 / samples, 0)
    batch = ops.reshape(ops.CheckIndex(0, x.shape[0])(images), (count, 1, 1, 1, 1))
    pixels = sample(channels_last(ops.widen(x)), batch, places, "linear", "border")
    weights = ops.reshape(weights, (*weights.shape, 1))
    sums = ops.reduce("add", ops.select(weights > 0, pixels * weights, 0), [3, 4])
    return ops.cast(channels_first(ops.reshape(sums, (*sums.shape[:3], x.shape[1]))), x.dtype)


def _sample_counts(op: OnnxOp, width: Value) -> tuple[Value, Size]:
    """Along one axis of each region's bins, and the most in any."""
    if op["sampling_ratio"] > 0:
        return ops.constant(op["sampling_ratio"], width.dtype), op["sampling_ratio"]
    counts = ops.elementwise("ceil", width)
    return counts, op.shapes.size(ops.reduce("maximum", ops.cast(counts, I64), [0]).maximum(1))


@translates("DeformConv")
def deformed_convolution(
    op: OnnxOp,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
) -> Value:
    """Samples lie as [batch and offset group, tap, *places, channel of that group]."""
    geometry, (batch, channels, *space) = Geometry.of(op, weight.shape[2:]), x.shape
    parts, groups, taps = op["offset_group"], op["group"], product(geometry.window)
    places, outputs = geometry.places(space), weight.shape[0]
    shape = (batch * parts, taps, *places)
    offsets = ops.reshape(ops.widen(offsets), (batch * parts, taps, len(space), *places))
    positions = []
    for axis, tap in enumerate(unflatten(ops.position(1), geometry.window)):
        centre = ops.position(2 + axis) * geometry.strides[axis] - geometry.margins[axis][0]
        regular = ops.cast(
            ops.Iota(shape, centre + tap * geometry.dilations[axis])(), offsets.dtype
        )
        positions.append(regular + ops.reshape(ops.narrow(offsets, 2, axis, 1), shape))
    image = channels_last(ops.reshape(ops.widen(x), (batch * parts, channels // parts, *space)))
    samples = sample(image, ops.arange(batch * parts, 0, len(shape)), positions, "linear", "zeros")
    samples = samples * ops.reshape(ops.widen(mask), (*shape, 1)) if mask else samples
    depth = channels // groups * taps
    columns = ops.reshape(channels_first(samples), (batch, groups, depth, product(places)))
    sums = ops.matmul(ops.reshape(ops.widen(weight), (groups, outputs // groups, depth)), columns)
    y = channels_last(ops.cast(ops.reshape(sums, (batch, outputs, *places)), x.dtype))
    return with_bias(op, y, bias)
