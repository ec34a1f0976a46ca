"""Norms of rows, on one device or spread over several, and batch norm."""

import math
from typing import Any

import numpy as np

from tilecast import ops
from tilecast.compat.ttnn.calls import function, require, stored
from tilecast.compat.ttnn.collectives import all_gather
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.memory import CoreRangeSet, MemoryConfig, TensorMemoryLayout, sharded_over
from tilecast.compat.ttnn.operation import Op, Value, named, op
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.transfers import uploaded
from tilecast.compat.ttnn.types import TILE_SIZE, DataType, Layout

__all__ = ["batch_norm", "create_layer_norm_reciprocals", "fused_rms_minimal", "layer_norm"]
__all__ += ["layer_norm_post_all_gather", "layer_norm_pre_all_gather", "rms_norm"]
__all__ += ["rms_norm_post_all_gather", "rms_norm_pre_all_gather"]


def _norm(name: str) -> Op:
    def definition(
        x: Value,
        epsilon: float = 1e-12,
        weight: Value = None,
        bias: Value = None,
        residual_input_tensor: Value = None,
    ) -> Value:
        x = x if residual_input_tensor is None else x + residual_input_tensor
        return getattr(ops, name)(x, _row(weight, x), _row(bias, x), eps=epsilon)

    return named(name, definition)


layer_norm, rms_norm = _norm("layer_norm"), _norm("rms_norm")


def _before_gathering(name: str, is_centred: bool) -> Op:
    """One tile across for the sums of squares, then one for the sums, each in its first column."""

    def definition(x: Value, residual_input_tensor: Value = None) -> Value:
        x = x if residual_input_tensor is None else x + residual_input_tensor
        sums = (ops.sum(terms, -1, keepdims=True) for terms in [x * x, x][: 1 + is_centred])
        return ops.concat([ops.pad(column, [(0, TILE_SIZE - 1)]) for column in sums], -1)

    return named(name, definition, dtype=DataType.BFLOAT16)


def _after_gathering(name: str, is_centred: bool) -> Op:
    def definition(
        x: Value, stats: Value, epsilon: float = 1e-12, weight: Value = None, bias: Value = None
    ) -> Value:
        width = TILE_SIZE * (1 + is_centred)
        fits = stats.shape[:-1] == x.shape[:-1] and stats.shape[-1] % width == 0
        require(fits, f"{list(stats.shape)} is not the tiles of each device for {list(x.shape)}")

        def mean_from(column: int) -> Value:
            return ops.mean(stats[..., column::width], -1, keepdims=True) / x.shape[-1]

        mean = mean_from(TILE_SIZE) if is_centred else 0
        y = (x - mean) * ops.rsqrt(mean_from(0) - mean * mean + epsilon)
        y = y if weight is None else y * _row(weight, x)
        return y if bias is None else y + _row(bias, x)

    return named(name, definition)


layer_norm_pre_all_gather = _before_gathering("layer_norm_pre_all_gather", is_centred=True)
layer_norm_post_all_gather = _after_gathering("layer_norm_post_all_gather", is_centred=True)
rms_norm_pre_all_gather = _before_gathering("rms_norm_pre_all_gather", is_centred=False)
rms_norm_post_all_gather = _after_gathering("rms_norm_post_all_gather", is_centred=False)


@function
def fused_rms_minimal(
    x: Tensor,
    program_config: object,
    cluster_axis: int,
    device: MeshDevice,
    global_semaphore: object,
    *,
    residual_input_tensor: Tensor | None = None,
    epsilon: float = 1e-12,
    weight: Tensor | None = None,
    stats: Tensor | None = None,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Of rows that are spread along `cluster_axis`. The residual is left holding the sum."""
    total = x if residual_input_tensor is None else _add_to(residual_input_tensor, x)
    sums = all_gather(rms_norm_pre_all_gather(total, dtype=DataType.FLOAT32), -1, cluster_axis)
    options = {"dtype": dtype or x.dtype, "memory_config": memory_config}
    return rms_norm_post_all_gather(total, sums, epsilon, weight, **options)


_add_to = named("fused_rms_minimal", lambda residual, x: residual + x, in_place=True)


def _row(parameter: Value, x: Value) -> Value:
    """A norm's parameter comes folded into rows of 32, or as the first row of its tiles."""
    if parameter is None:
        return None
    width = x.shape[-1]
    fits = width in (math.prod(parameter.shape), *parameter.shape[-1:])
    require(fits, f"{list(parameter.shape)} is no weight or bias for rows of {width}")
    return ops.reshape(parameter, [-1, width])[0]


@function
def create_layer_norm_reciprocals(
    device: MeshDevice, core_range_set: CoreRangeSet, width: int
) -> Tensor:
    """1, 1/2, 1/3 and so on for each core, which spare the hardware its divisions."""
    rows = np.tile(1 / np.arange(1, width + 1), (core_range_set.num_cores(), 1))
    config = sharded_over(core_range_set, (1, width), TensorMemoryLayout.HEIGHT_SHARDED)
    return uploaded(stored(rows, "float32"), Layout.ROW_MAJOR, device, config)


@function
def batch_norm(
    x: Tensor,
    *,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
    eps: float = 1e-5,
    momentum: float = 0.1,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    memory_config: MemoryConfig | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Of [batch, channels, ...]. With `training`, its own statistics serve, and are kept."""
    statistics: Any = running_mean, running_var
    if training:
        statistics = _batch_statistics(x, dtype=DataType.FLOAT32)
        for running, own in zip((running_mean, running_var), statistics, strict=True):
            if running is not None:
                _move_towards(running, own, momentum)
    are_given = all(statistic is not None for statistic in statistics)
    require(are_given, "without `training`, it needs running_mean and running_var")
    options = {"memory_config": memory_config, "output_tensor": output_tensor}
    return _batch_norm(x, *statistics, eps, weight, bias, **options)


@op
def _batch_statistics(x: Value) -> tuple[Value, Value]:
    axes = [0, *range(2, len(x.shape))]
    return ops.mean(x, axes), ops.var(x, axes)


_move_towards = named(
    "batch_norm",
    lambda running, own, share: (1 - share) * running + share * ops.reshape(own, running.shape),
    in_place=True,
)


@op
def _batch_norm(x: Value, mean: Value, var: Value, eps: float, weight: Value, bias: Value) -> Value:
    def by_channel(parameter: Value) -> Value:
        return ops.reshape(parameter, (x.shape[1], *[1] * (len(x.shape) - 2)))

    y = (x - by_channel(mean)) * ops.rsqrt(by_channel(var) + eps)
    y = y if weight is None else y * by_channel(weight)
    return y if bias is None else y + by_channel(bias)
