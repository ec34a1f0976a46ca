"""Convolutions. An image is [batch, height, width, channels], or that with its pixels in one row.

A result is always [1, 1, pixels, channels]. A weight is as torch holds it, or else prepared.
"""

from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.ttnn.activations import activated
from tilecast.compat.ttnn.calls import function, require, require_kind
from tilecast.compat.ttnn.conv_weights import (
    bias_vector,
    checked_config,
    filters_of,
    prepared_bias,
    prepared_weight,
)
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.images import Setting, flattened, margins_of, pair_of, unflattened
from tilecast.compat.ttnn.memory import (
    DRAM_MEMORY_CONFIG,
    MemoryConfig,
    TensorMemoryLayout,
    sharded_to_fit,
)
from tilecast.compat.ttnn.operation import Value, op
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.transfers import to_device
from tilecast.compat.ttnn.tuning import NAMES
from tilecast.compat.ttnn.types import DataType, Layout

__all__ = ["conv1d", "conv2d", "conv_transpose2d", "get_conv_output_dim"]


def get_conv_output_dim(
    input: int, window: int, stride: int = 1, pad: int = 0, dilation: int = 1
) -> int:
    return (input + 2 * pad - (window - 1) * dilation - 1) // stride + 1


@function
def conv2d(
    *,
    x: Tensor,
    weight_tensor: Tensor,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Setting,
    stride: Setting = 1,
    padding: Setting = 0,
    dilation: Setting = 1,
    groups: int = 1,
    bias: Tensor | None = None,
    device: MeshDevice | None = None,
    conv_config: Any = None,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    slice_config: Any = None,
    return_output_dim: bool = False,
    return_weights_and_bias: bool = False,
) -> Any:
    """As on the hardware, the input may have channels to spare, and 0 groups are one."""
    x, config = _on(device, x), checked_config(conv_config)
    window, strides, gaps = map(pair_of, (kernel_size, stride, dilation))
    image, margins = (batch_size, input_height, input_width), margins_of(padding)
    weight = prepared_weight(_on(x.device(), weight_tensor), out_channels, window, config)
    bias = None if bias is None else prepared_bias(_on(x.device(), bias), config)
    result = _conv2d(
        *(x, weight, bias, image, window, strides, margins, gaps, groups or 1, config.activation),
        layout=config.output_layout or Layout.TILE,
        dtype=dtype,
    )
    result._memory_config = _place_of(result, x, config, slice_config, memory_config)
    padded = (size + sum(pair) for size, pair in zip(image[1:], margins, strict=True))
    size = tuple(map(get_conv_output_dim, padded, window, strides, (0, 0), gaps))
    return _returned(result, return_output_dim and size, return_weights_and_bias and (weight, bias))


@op
def _conv2d(
    x: Value,
    weight: Value,
    bias: Value,
    image: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    margins: Sequence[Sequence[int]],
    gaps: Sequence[int],
    groups: int,
    activation: Any,
    *,
    layout: Layout,
) -> Value:
    filters = filters_of(weight, window)
    x = unflattened(x, image, filters.shape[1] * groups)
    if any(before != after for before, after in margins):
        x, margins = ops.pad(x, margins), [(0, 0)] * 2
    padding, bias = [before for before, _ in margins], bias_vector(bias, filters.shape[0])
    return activated(
        flattened(ops.conv(x, filters, bias, strides, padding, gaps, groups)), activation
    )


def conv1d(
    *,
    input_length: int,
    kernel_size: int,
    stride: int = 1,
    padding: Setting = 0,
    dilation: int = 1,
    return_output_dim: bool = False,
    **options: Any,
) -> Any:
    """A `conv2d` of images that are one pixel wide. A pair of paddings is (before, after)."""
    result, (length, _), *parameters = conv2d(
        input_height=input_length,
        input_width=1,
        kernel_size=(kernel_size, 1),
        stride=(stride, 1),
        padding=(*pair_of(padding), 0, 0),
        dilation=(dilation, 1),
        return_output_dim=True,
        **options,
    )
    return _returned(result, return_output_dim and length, *parameters)


@function
def conv_transpose2d(
    *,
    x: Tensor,
    weight_tensor: Tensor,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Setting,
    stride: Setting = 1,
    padding: Setting = 0,
    output_padding: Setting = 0,
    dilation: Setting = 1,
    groups: int = 1,
    bias: Tensor | None = None,
    device: MeshDevice | None = None,
    conv_config: Any = None,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    dram_slice_config: Any = None,
    mirror_kernel: bool = True,
    return_output_dim: bool = False,
    return_weights_and_bias: bool = False,
) -> Any:
    """Without `mirror_kernel`, the weight has been flipped in height and width already."""
    x, config = _on(device, x), checked_config(conv_config)
    window, strides, gaps, extras = map(pair_of, (kernel_size, stride, dilation, output_padding))
    image, weight = (batch_size, input_height, input_width), _on(x.device(), weight_tensor)
    weight = prepared_weight(weight, in_channels, window, config, not mirror_kernel)
    bias = None if bias is None else prepared_bias(_on(x.device(), bias), config)
    axes = zip(image[1:], window, strides, gaps, extras, margins_of(padding), strict=True)
    kept = [
        slice(before, (size - 1) * step + (length - 1) * gap + 1 + extra - after)
        for size, length, step, gap, extra, (before, after) in axes
    ]
    result = _conv_transpose2d(
        *(x, weight, bias, image, window, strides, extras, gaps, groups or 1, kept),
        activation=config.activation,
        layout=config.output_layout or Layout.TILE,
        dtype=dtype,
    )
    result._memory_config = _place_of(result, x, config, dram_slice_config, memory_config)
    size = tuple(span.stop - span.start for span in kept)
    return _returned(result, return_output_dim and size, return_weights_and_bias and (weight, bias))


@op
def _conv_transpose2d(
    x: Value,
    weight: Value,
    bias: Value,
    image: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    extras: Sequence[int],
    gaps: Sequence[int],
    groups: int,
    kept: Sequence[slice],
    *,
    activation: Any,
    layout: Layout,
) -> Value:
    require(all(span.start < span.stop for span in kept), "the padding leaves no pixel")
    filters = filters_of(weight, window)
    x, bias = unflattened(x, image, filters.shape[0]), bias_vector(bias, filters.shape[1] * groups)
    whole = ops.conv_transpose(x, filters, bias, strides, 0, extras, gaps, groups)
    return activated(flattened(whole[(..., *kept)]), activation)


def _returned(result: Tensor, *extras: Any) -> Any:
    """With those of the extras that were asked for."""
    return (result, *filter(None, extras)) if any(extras) else result


def _on(device: MeshDevice | None, x: Tensor) -> Tensor:
    return x if device is None or require_tensor(x).device() else to_device(x, device)


def _place_of(result: Tensor, x: Tensor, config: Any, slicing: Any, asked: Any) -> MemoryConfig:
    """A chip leaves the result in shards, whose spec models read, unless it works through DRAM."""
    if asked is not None:
        return require_kind(asked, MemoryConfig)
    own = x.memory_config()
    layout = config.shard_layout or (own.memory_layout if own.is_sharded() else None)
    stays_on_cores = slicing.slice_type is NAMES["Conv2dL1Full"] if slicing else layout is not None
    if not stays_on_cores:
        return DRAM_MEMORY_CONFIG
    return sharded_to_fit(
        result.shape[2], result.shape[3], layout or TensorMemoryLayout.HEIGHT_SHARDED
    )
