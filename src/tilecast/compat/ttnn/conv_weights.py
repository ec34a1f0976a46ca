"""The weights and biases of convolutions: as torch holds them, and as ttnn prepares them."""

from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import refuse, reported
from tilecast.compat.ttnn.calls import require, require_kind
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.images import pair_of
from tilecast.compat.ttnn.memory import (
    DRAM_MEMORY_CONFIG,
)
from tilecast.compat.ttnn.operation import Op, Value, named, op_with
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.transfers import to_device
from tilecast.compat.ttnn.tuning import NAMES
from tilecast.compat.ttnn.types import Layout

__all__ = ["prepare_conv_bias", "prepare_conv_transpose2d_bias", "prepare_conv_transpose2d_weights"]
__all__ += ["prepare_conv_weights"]

Conv2dConfig = NAMES["Conv2dConfig"]


def checked_config(conv_config: Any) -> Any:
    config = require_kind(conv_config or Conv2dConfig(), Conv2dConfig)
    if config.padding_mode not in (None, NAMES["PaddingMode"].Zeros):
        refuse(f"a ttnn convolution with {config.padding_mode}")
    return config


def prepared_weight(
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


def filters_of(weight: Value, window: Sequence[int]) -> Value:
    """A prepared weight, as torch holds it."""
    return ops.transpose(ops.reshape(weight, (*window, -1, weight.shape[-1])), (3, 2, 0, 1))


def prepared_bias(bias: Tensor, config: Any) -> Tensor:
    if require_tensor(bias).layout is Layout.TILE and len(bias.shape) == 4:
        return bias
    return _as_row(bias, dtype=config.weights_dtype)


_as_row = named("conv2d", lambda x: ops.reshape(x, (1, 1, 1, -1)), layout=Layout.TILE)


def bias_vector(bias: Value, channels: int) -> Value:
    """The first row of a bias, which may be padded to tiles."""
    return None if bias is None else ops.reshape(bias, [-1])[:channels]


def _preparing(name: str, prepare: Op) -> Op:
    """ttnn also takes the image and the settings, to choose a layout that is not needed here."""

    def definition(
        *, device: MeshDevice, conv_config: Any = None, weights_format: str = "OIHW", **given: Any
    ) -> Tensor:
        if weights_format not in ("OIHW", "IOHW"):
            refuse(f"ttnn.{name} with weights_format={weights_format!r}")
        return to_device(prepare(given, checked_config(conv_config)), device)

    return reported(f"ttnn.{name}")(definition)


def _weight_of(given: dict[str, Any], config: Any) -> Tensor:
    window = pair_of(given["kernel_size"])
    return prepared_weight(given["weight_tensor"], given["out_channels"], window, config)


def _transposed_weight_of(given: dict[str, Any], config: Any) -> Tensor:
    window, flip = pair_of(given["kernel_size"]), not given.get("mirror_kernel", True)
    return prepared_weight(given["weight_tensor"], given["in_channels"], window, config, flip)


def _bias_of(given: dict[str, Any], config: Any) -> Tensor:
    return prepared_bias(given["bias_tensor"], config)


prepare_conv_weights = _preparing("prepare_conv_weights", _weight_of)
prepare_conv_bias = prepare_conv_transpose2d_bias = _preparing("prepare_conv_bias", _bias_of)
prepare_conv_transpose2d_weights = _preparing(
    "prepare_conv_transpose2d_weights", _transposed_weight_of
)
