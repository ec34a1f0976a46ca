"""Brings convolutions into the forms that cuDNN takes, and is fast on."""

from dataclasses import replace

from tilecast.backends.cuda.narrowing import narrowed, operand_type
from tilecast.backends.cuda.ops import CudnnConvolution
from tilecast.ir import ops
from tilecast.ir.dtypes import F64, FLOATS
from tilecast.ir.graph import Value
from tilecast.ir.ops.windows import pad_image, stretch
from tilecast.ir.sizes import Shape, at_most, ceildiv, evaluate, product
from tilecast.passes.rewrite import Rule, rule
from tilecast.passes.static import is_static
from tilecast.runtime.options import Options

_FOR_CUDNN = FLOATS - {F64}  # torch itself never gives it float64 that is channels-last
_CHANNELS = 8  # tensor cores take 16-bit channels in multiples of this


def plainer_convolutions(options: Options) -> tuple[Rule, ...]:
    @rule(ops.Convolution)
    def space_to_depth(value: Value, op: ops.Convolution, x: Value, filters: Value) -> Value | None:
        """An image's few channels would leave tensor cores idle, so a stride becomes one pixel."""
        *window, channels, outputs = filters.shape
        is_rounded = operand_type(value, options, product(window) * channels, outputs) != x.dtype
        is_dense = (
            op.groups == 1 and set(op.dilations) == {1} and all(map(at_most, op.strides, window))
        )
        if not (is_rounded and is_dense and at_most(channels, _CHANNELS - 1)):
            return None
        if set(op.strides) == {1}:
            return None
        taps = tuple(map(ceildiv, window, op.strides))
        space = tuple(size + it - 1 for size, it in zip(value.shape[1:], taps, strict=False))
        image = _strides_as_channels(pad_image(x, op.padding), space, op.strides)
        filters = _strides_as_channels(ops.moved(filters, -1, 0), taps, op.strides)
        plain = ops.Convolution(op.dilations, op.dilations, ((0, 0),) * len(taps))
        return plain(image, ops.moved(filters, 0, -1))

    return _convolve_simply, space_to_depth


def cudnn_convolutions(options: Options) -> Rule:
    @rule(ops.Convolution)
    def convolve(value: Value, op: ops.Convolution, x: Value, filters: Value) -> Value:
        dtype = operand_type(value, options, product(filters.shape[:-1]), filters.shape[-1])
        turned = ops.moved(filters, -1, 0)
        result = CudnnConvolution(op)(narrowed(x, dtype), ops.cast(turned, dtype))
        return ops.cast(result, value.dtype)

    return convolve


@rule(ops.Convolution)
def _convolve_simply(value: Value, op: ops.Convolution, x: Value, filters: Value) -> Value | None:
    """What is left for cuDNN is in the form that it takes."""
    is_depthwise = filters.shape[-2] == 1 and op.groups > 1
    if all(size == 1 for size in (*filters.shape[:-2], *op.strides, op.groups)):
        return ops.matmul(pad_image(x, op.padding), ops.reshape(filters, filters.shape[-2:]))
    if is_depthwise or value.dtype not in _FOR_CUDNN or len(op.strides) > 3 or is_static(value):
        return op.decompose(x, filters)
    if not all(isinstance(before, int) and before == after for before, after in op.padding):
        return replace(op, padding=((0, 0),) * len(op.padding))(pad_image(x, op.padding), filters)
    if len(op.strides) > 1:
        return None
    flat = ops.Convolution((1, *op.strides), (1, *op.dilations), ((0, 0), *op.padding), op.groups)
    image = ops.reshape(x, (x.shape[0], 1, *x.shape[1:]))
    return ops.reshape(flat(image, ops.with_rank(filters, 4)), value.shape)


def _strides_as_channels(x: Value, space: Shape, strides: tuple[int, ...]) -> Value:
    """[first, *space, channels], where a pixel holds one stride of `x` along every axis."""
    for axis, (size, stride) in enumerate(zip(space, strides, strict=True), 1):
        x = stretch(x, axis, 0, size * stride)
    first, channels = x.shape[0], evaluate(x.shape[-1] * product(strides), {})
    split = (it for pair in zip(space, strides, strict=True) for it in pair)
    x = ops.reshape(x, (first, *split, x.shape[-1]))
    x = ops.transpose(x, (0, *range(1, x.rank - 1, 2), *range(2, x.rank - 1, 2), x.rank - 1))
    return ops.pad(ops.reshape(x, (first, *space, channels)), -1, 0, -channels % _CHANNELS)
