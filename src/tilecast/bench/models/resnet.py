"""ResNet. Images come and go channels-first, and are channels-last in between."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax

from tilecast.bench.models.layers import Params, activate, dense, in_order

if TYPE_CHECKING:
    from transformers import ResNetConfig

_EPSILON = 1e-5


def features(config: ResNetConfig, params: Params, pixel_values: Array) -> Array:
    x = pixel_values.transpose(0, 2, 3, 1)
    x = activate(config.hidden_act, _convolve(params["embedder"]["embedder"], x, 2))
    margins = (0, 0), (1, 1), (1, 1), (0, 0)
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), margins)
    for number, stage in enumerate(in_order(params["encoder"]["stages"])):
        stride = 2 if number or config.downsample_in_first_stage else 1
        for block in in_order(stage["layers"]):
            x, stride = _block(config, block, x, stride), 1
    return x.transpose(0, 3, 1, 2)


def class_logits(config: ResNetConfig, params: Params, pixel_values: Array) -> Array:
    pooled = features(config, params["resnet"], pixel_values).mean(axis=(2, 3))
    return dense(params["classifier"]["1"], pooled)


def _block(config: ResNetConfig, params: Params, x: Array, stride: int) -> Array:
    shortcut = _convolve(params["shortcut"], x, stride) if "shortcut" in params else x
    *inner, last = in_order(params["layer"])
    strided = int(config.layer_type == "bottleneck" and not config.downsample_in_bottleneck)
    for number, layer in enumerate(inner):
        x = activate("relu", _convolve(layer, x, stride if number == strided else 1))
    return activate(config.hidden_act, _convolve(last, x, 1) + shortcut)


def _convolve(params: Params, x: Array, stride: int) -> Array:
    """A convolution and its batch norm."""
    kernel, norm = params["convolution"]["kernel"], params["normalization"]
    margins = [(size // 2, size // 2) for size in kernel.shape[:2]]
    x = lax.conv_general_dilated(
        x, kernel, (stride, stride), margins, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    gain = norm["weight"] * lax.rsqrt(norm["running_var"] + _EPSILON)
    return (x - norm["running_mean"]) * gain + norm["bias"]
