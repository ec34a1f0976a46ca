"""Pooling."""

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.translations.convolution import Geometry
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import Number, extremes
from tilecast.ir.graph import Value
from tilecast.ir.ops.windows import pad_image
from tilecast.ir.sizes import ceildiv, flatten, maximum, minimum, product
from tilecast.library import movement, reductions
from tilecast.library.convolution import channels_first, channels_last
from tilecast.library.pooling import pooled


class _Pool:
    """The windows of an op over a channels-first tensor."""

    def __init__(self, op: OnnxOp, x: Value) -> None:
        geometry, space = Geometry.of(op, op["kernel_shape"]), x.shape[2:]
        self.windows = ops.Windows(tuple(op["kernel_shape"]), geometry.strides, geometry.dilations)
        self.margins, overhangs = geometry.padding(space), []
        axes = zip(space, self.margins, geometry.reaches, geometry.strides, strict=True)
        for size, (before, after), reach, stride in axes:
            # The last window may pass the padding, but may not start in it.
            slack = size + before + after - reach
            last = minimum(ceildiv(slack, stride), (size + before - 1) // stride)
            overhangs.append((0, maximum(last * stride - slack, 0) if op.get("ceil_mode") else 0))
        self.overhangs = tuple(overhangs)

    def padded(self, image: Value, margin: Number = 0, overhang: Number = 0) -> Value:
        return pad_image(pad_image(image, self.margins, margin), self.overhangs, overhang)

    def sums(self, image: Value, margin: Number = 0) -> Value:
        return pooled("add", self.windows, self.padded(image, margin))


@translates("MaxPool")
def max_pool(op: OnnxOp, x: Value) -> list[Value]:
    pool, (least, _) = _Pool(op, x), extremes(x.dtype)
    image = pool.padded(channels_last(x), least, least)
    largest = pooled("maximum", pool.windows, image)
    if not op.wants(1):
        return [channels_first(largest)]
    order = [0, 1, *range(2, x.rank)[:: -1 if op["storage_order"] else 1]]
    numbers = flatten([*map(ops.position, order)], [x.shape[axis] for axis in order])
    places = pool.windows(pool.padded(channels_last(ops.Iota(x.shape, numbers)()), -1, -1))
    values, taps = pool.windows(image), x.rank - 1
    shape = (*largest.shape[:-1], product(pool.windows.window), x.shape[1])
    values, places = ops.reshape(values, shape), ops.reshape(places, shape)
    is_largest = values.equals(ops.reshape(largest, ops.with_axis(shape, taps, 1)))
    is_largest = (is_largest | values.differs(values)) & (places >= 0)
    _, first = reductions.extreme_and_place("maximum", is_largest, taps)
    found = ops.reshape(ops.take_along(places, taps, first), largest.shape)
    return [channels_first(largest), channels_first(found)]


@translates("AveragePool")
def average_pool(op: OnnxOp, x: Value) -> Value:
    pool, image = _Pool(op, x), channels_last(ops.widen(x))
    counts_margins = int(bool(op.get("count_include_pad")))
    overhangs = any(pair != (0, 0) for pair in pool.overhangs)
    if counts_margins and overhangs and max(pool.windows.dilations) > 1:
        # The standard's reference counts what lies past the pads, and ONNX Runtime does not.
        # PyTorch sides with the latter, but has no dilations.
        problem = "AveragePool with dilations, ceil_mode and count_include_pad is ambiguous"
        raise UnsupportedError(problem, fix="give it pads in place of ceil_mode")
    uncounted = (*pool.overhangs, *(() if counts_margins else pool.margins))
    counts = ops.as_value(product(pool.windows.window), image.dtype)
    if any(pair != (0, 0) for pair in uncounted):
        counts = pool.sums(filled(1, image.dtype, (1, *x.shape[2:], 1)), counts_margins)
    return ops.cast(channels_first(pool.sums(image) / counts), x.dtype)


@translates("LpPool")
def norm_pool(op: OnnxOp, x: Value) -> Value:
    powers = ops.elementwise("power", abs(channels_last(ops.widen(x))), op["p"])
    norms = ops.elementwise("power", _Pool(op, x).sums(powers), 1 / op["p"])
    return ops.cast(channels_first(norms), x.dtype)


@translates("GlobalAveragePool")
def global_average(op: OnnxOp, x: Value) -> Value:
    return ops.cast(ops.mean(ops.widen(x), range(2, x.rank)), x.dtype)


@translates("GlobalMaxPool")
def global_maximum(op: OnnxOp, x: Value) -> Value:
    return ops.reduce("maximum", x, range(2, x.rank))


@translates("GlobalLpPool")
def global_norm(op: OnnxOp, x: Value) -> Value:
    return ops.cast(reductions.vector_norm(ops.widen(x), range(2, x.rank), op["p"]), x.dtype)


@translates("MaxUnpool")
def max_unpool(op: OnnxOp, x: Value, places: Value, output_shape: Value | None = None) -> Value:
    geometry = Geometry.of(op, op["kernel_shape"])
    axes = zip(x.shape[2:], geometry.strides, geometry.reaches, geometry.margins, strict=True)
    shape = [
        *x.shape[:2],
        *((n - 1) * stride + reach - sum(pair) for n, stride, reach, pair in axes),
    ]
    shape = op.shapes.sizes(output_shape) if output_shape else shape
    places = ops.CheckIndex(0, product(shape))(op.shapes.conformed(places, x.shape))
    empty = filled(0, x.dtype, (product(shape),))
    return ops.reshape(ops.Put()(empty, movement.flatten(x), movement.flatten(places)), shape)
