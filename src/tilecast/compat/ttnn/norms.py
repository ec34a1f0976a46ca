"""Layer norm, RMS norm and batch norm."""

import math
from typing import Any

import numpy as np

from tilecast import ops
from tilecast.compat.ttnn.calls import function, require, stored
from tilecast.compat.ttnn.cores import CoreRangeSet
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.memory import MemoryConfig, TensorMemoryLayout, sharded_over
from tilecast.compat.ttnn.operation import Op, Value, named, op
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.transfers import uploaded
from tilecast.compat.ttnn.types import DataType, Layout

__all__ = ["batch_norm", "create_layer_norm_reciprocals", "layer_norm", "rms_norm"]


def _norm(name: str) -> Op:
    def definition(
        x: Value,
        epsilon: float = 1e-12,
        weight: Value = None,
        bias: Value = None,
        residual_input_tensor: Value = None,
    ) -> Value:
        x = x if residual_input_tensor is None else x + residual_input_tensor
        return getattr(ops, name)(x, parameter_row(weight, x), parameter_row(bias, x), eps=epsilon)

    return named(name, definition)


layer_norm, rms_norm = _norm("layer_norm"), _norm("rms_norm")


def parameter_row(parameter: Value, x: Value) -> Value:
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
