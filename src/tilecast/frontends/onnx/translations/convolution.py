"""Convolution, and the geometry that it shares with pooling. ONNX's images are channels-first."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.translations.indexing import combined
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.graph import Value, require
from tilecast.ir.ops.windows import Margins
from tilecast.ir.sizes import Size, ceildiv, maximum, product
from tilecast.library import convolution
from tilecast.library.convolution import channels_first, channels_last


@dataclass(frozen=True)
class Geometry:
    window: tuple[Size, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    margins: Margins  # as the pads give them
    auto_pad: str

    @classmethod
    def of(cls, op: OnnxOp, window: Sequence[Size]) -> "Geometry":
        count = len(window)
        strides, dilations = (
            tuple(op.get(name) or [1] * count) for name in ("strides", "dilations")
        )
        auto_pad = op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
        pads = (auto_pad != "VALID" and op.get("pads")) or [0] * 2 * count
        fits = 0 < count == len(strides) == len(dilations) and len(pads) == 2 * count
        is_positive = min((*strides, *dilations, 1)) > 0 and min((*pads, 0)) == 0
        require(fits and is_positive, f"the strides, dilations or pads of {op.name} do not fit")
        return cls(
            tuple(window),
            strides,
            dilations,
            tuple(zip(pads, pads[count:], strict=False)),
            auto_pad,
        )

    @property
    def reaches(self) -> list[Size]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.window, self.dilations, strict=True)]

    def padding(self, space: Sequence[Size]) -> Margins:
        """Of an image of that size."""
        require(len(space) == len(self.window), f"a window {self.window} does not suit {space}")
        if not self.auto_pad.startswith("SAME"):
            return self.margins
        axes = zip(space, self.strides, self.reaches, strict=True)
        return self.halved(
            [maximum((ceildiv(n, s) - 1) * s + reach - n, 0) for n, s, reach in axes]
        )

    def halved(self, totals: Sequence[Size]) -> Margins:
        halves = [(total // 2, total - total // 2) for total in totals]
        return tuple(halves if self.auto_pad == "SAME_UPPER" else ((b, a) for a, b in halves))

    def places(self, space: Sequence[Size]) -> list[Size]:
        """How many windows fit along each axis."""
        axes = zip(space, self.padding(space), self.reaches, self.strides, strict=True)
        return [(size + sum(pair) - reach) // stride + 1 for size, pair, reach, stride in axes]


def convolved(op: OnnxOp, x: Value, weight: Value) -> Value:
    """Channels-last, and without the bias."""
    geometry, groups = Geometry.of(op, weight.shape[2:]), op.get("group", 1)
    op.shapes.unify(x.shape[1], weight.shape[1] * groups)
    settings = geometry.strides, geometry.dilations, geometry.padding(x.shape[2:]), groups
    return convolution.convolve(channels_last(x), weight, *settings)


def with_bias(op: OnnxOp, image: Value, bias: Value | None) -> Value:
    """Also makes the image channels-first."""
    return channels_first(image + op.shapes.conformed(bias, image.shape[-1:]) if bias else image)


@translates("Conv")
def conv(op: OnnxOp, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return with_bias(op, convolved(op, x, weight), bias)


@translates("ConvTranspose")
def conv_transpose(op: OnnxOp, x: Value, weight: Value, bias: Value | None = None) -> Value:
    geometry, space = Geometry.of(op, weight.shape[2:]), x.shape[2:]
    op.shapes.unify(x.shape[1], weight.shape[0])
    extras = op.get("output_padding") or [0] * len(space)
    wanted = op.get("output_shape", [])[-len(space) :]
    if not wanted and geometry.auto_pad.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(space, geometry.strides, strict=True)]
    margins = geometry.margins
    if wanted:
        axes = zip(space, geometry.strides, geometry.reaches, extras, wanted, strict=True)
        totals = [(n - 1) * stride + reach + extra - size for n, stride, reach, extra, size in axes]
        starts = [before for before, _ in geometry.halved([maximum(total, 0) for total in totals])]
        margins = tuple((start, total - start) for start, total in zip(starts, totals, strict=True))
    cuts = tuple((a, b - extra) for (a, b), extra in zip(margins, extras, strict=True))
    settings = geometry.strides, geometry.dilations, cuts, op["group"]
    return with_bias(op, convolution.convolve_transposed(channels_last(x), weight, *settings), bias)


@translates("Col2Im")
def columns_to_image(op: OnnxOp, x: Value, image_shape: Value, block_shape: Value) -> Value:
    space, geometry = op.shapes.sizes(image_shape), Geometry.of(op, op.shapes.sizes(block_shape))
    count, batch, channels = len(space), x.shape[0], x.shape[1] // product(geometry.window)
    picked = (*geometry.window, *geometry.places(space))
    blocks = ops.reshape(x, (batch, channels, *picked))
    indices = []
    for axis, (before, _) in enumerate(geometry.margins):
        tap, place = (ops.arange(picked[at], at, 2 * count) for at in (axis, count + axis))
        indices.append(place * geometry.strides[axis] + tap * geometry.dilations[axis] - before)
    updates = ops.transpose(blocks, (*range(2, blocks.rank), 0, 1))
    sums = combined("add", filled(0, x.dtype, (*space, batch, channels)), updates, indices)
    return ops.cast(ops.transpose(sums, (count, count + 1, *range(count))), x.dtype)
