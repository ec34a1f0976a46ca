"""Convolutions. An image is [batch, height, width, channels], or that with its pixels in one row.

A result is always [1, 1, pixels, channels]. A weight is as torch holds it, or else prepared.
"""

from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import refuse, reported
from tilecast.compat.ttnn.activations import activated
from tilecast.compat.ttnn.calls import function, require, require_kind
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.images import Setting, flattened, margins_of, pair_of, unflattened
from tilecast.compat.ttnn.memory import (
    DRAM_MEMORY_CONFIG,
    MemoryConfig,
    TensorMemoryLayout,
    sharded_to_fit,
)
from tilecast.compat.ttnn.operation import Op, Value, named, op, op_with
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.transfers import to_device
from tilecast.compat.ttnn.tuning import NAMES
from tilecast.compat.ttnn.types import DataType, Layout

__all__ = ["conv1d", "conv2d", "conv_transpose2d", "get_conv_output_dim", "prepare_conv_bias"]
__all__ += ["prepare_conv_transpose2d_bias", "prepare_conv_transpose2d_weights"]
__all__ += ["prepare_conv_weights"]

Conv2dConfig = NAMES["Conv2dConfig"]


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
    x, config = _on(device, x), _config(conv_config)
    window, strides, gaps = map(pair_of, (kernel_size, stride, dilation))
    image, margins = (batch_size, input_height, input_width), margins_of(padding)
    weight = _prepared_weight(_on(x.device(), weight_tensor), out_channels, window, config)
    bias = None if bias is None else _prepared_bias(_on(x.device(), bias), config)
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
    filters = _filters(weight, window)
    x = unflattened(x, image, filters.shape[1] * groups)
    if any(before != after for before, after in margins):
        x, margins = ops.pad(x, margins), [(0, 0)] * 2
    padding, bias = [before for before, _ in margins], _vector(bias, filters.shape[0])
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
    x, config = _on(device, x), _config(conv_config)
    window, strides, gaps, extras = map(pair_of, (kernel_size, stride, dilation, output_padding))
    image, weight = (batch_size, input_height, input_width), _on(x.device(), weight_tensor)
    weight = _prepared_weight(weight, in_channels, window, config, not mirror_kernel)
    bias = None if bias is None else _prepared_bias(_on(x.device(), bias), config)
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
    filters = _filters(weight, window)
    x, bias = unflattened(x, image, filters.shape[0]), _vector(bias, filters.shape[1] * groups)
    whole = ops.conv_transpose(x, filters, bias, strides, 0, extras, gaps, groups)
    return activated(flattened(whole[(..., *kept)]), activation)


def _returned(result: Tensor, *extras: Any) -> Any:
    """With those of the extras that were asked for."""
    return (result, *filter(None, extras)) if any(extras) else result


def _on(device: MeshDevice | None, x: Tensor) -> Tensor:
    return x if device is None or require_tensor(x).device() else to_device(x, device)


def _config(conv_config: Any) -> Any:
    config = require_kind(conv_config or Conv2dConfig(), Conv2dConfig)
    if config.padding_mode not in (None, NAMES["PaddingMode"].Zeros):
        refuse(f"a ttnn convolution with {config.padding_mode}")
    return config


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


def _prepared_weight(
    weight: Tensor, leading: int, window: Sequence[int], config: Any, flip: bool = False
) -> Tensor:
    """[1, 1, window * second dim, first dim] in tiles, so that block formats round as on a chip."""
    shape = require_tensor(weight).shape
    if weight.layout is Layout.TILE and shape[:2] == (1, 1) and shape[3:] == (leading,):
        return weight
    taps, wanted = ([size for size in sizes if size != 1] for sizes in (shape[2:], window))
    fits = len(shape) > 2 and shape[0] == leading and taps == wanted
    fits = fits and (shape[2:] == window or window[1] == 1)  # those of `conv1d` may lie either way
    require(
        fits, f"the weight {list(shape)} is not [{leading}, channels, {window[0]}, {window[1]}]"
    )
    return _as_matrix(weight, flip, dtype=config.weights_dtype)


@op_with(layout=Layout.TILE, memory_config=DRAM_MEMORY_CONFIG)
def _as_matrix(weight: Value, flip: bool) -> Value:
    taps = ops.reshape(weight, (*weight.shape[:2], -1))
    return ops.reshape(ops.transpose(taps[..., ::-1] if flip else taps), (1, 1, -1, taps.shape[0]))


def _filters(weight: Value, window: Sequence[int]) -> Value:
    """A prepared weight, as torch holds it."""
    return ops.transpose(ops.reshape(weight, (*window, -1, weight.shape[-1])), (3, 2, 0, 1))


def _prepared_bias(bias: Tensor, config: Any) -> Tensor:
    if require_tensor(bias).layout is Layout.TILE and len(bias.shape) == 4:
        return bias
    return _as_row(bias, dtype=config.weights_dtype)


_as_row = named("conv2d", lambda x: ops.reshape(x, (1, 1, 1, -1)), layout=Layout.TILE)


def _vector(bias: Value, channels: int) -> Value:
    """The first row of a bias, which may be padded to tiles."""
    return None if bias is None else ops.reshape(bias, [-1])[:channels]


def _preparing(name: str, prepare: Op) -> Op:
    """ttnn also takes the image and the settings, to choose a layout that is not needed here."""

    def definition(
        *, device: MeshDevice, conv_config: Any = None, weights_format: str = "OIHW", **given: Any
    ) -> Tensor:
        if weights_format not in ("OIHW", "IOHW"):
            refuse(f"ttnn.{name} with weights_format={weights_format!r}")
        return to_device(prepare(given, _config(conv_config)), device)

    return reported(f"ttnn.{name}")(definition)


def _weight_of(given: dict[str, Any], config: Any) -> Tensor:
    window = pair_of(given["kernel_size"])
    return _prepared_weight(given["weight_tensor"], given["out_channels"], window, config)


def _transposed_weight_of(given: dict[str, Any], config: Any) -> Tensor:
    window, flip = pair_of(given["kernel_size"]), not given.get("mirror_kernel", True)
    return _prepared_weight(given["weight_tensor"], given["in_channels"], window, config, flip)


def _bias_of(given: dict[str, Any], config: Any) -> Tensor:
    return _prepared_bias(given["bias_tensor"], config)


prepare_conv_weights = _preparing("prepare_conv_weights", _weight_of)
prepare_conv_bias = prepare_conv_transpose2d_bias = _preparing("prepare_conv_bias", _bias_of)
prepare_conv_transpose2d_weights = _preparing(
    "prepare_conv_transpose2d_weights", _transposed_weight_of
)
