"""Norms of rows that are spread over several devices, which share their statistics."""

from typing import Any

from tilecast import ops
from tilecast.compat.refusals import reported
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.collectives import all_gather
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.norms import parameter_row
from tilecast.compat.ttnn.operation import Op, Value, named
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import TILE_SIZE, DataType

__all__ = ["fused_rms_minimal", "layer_norm_post_all_gather", "layer_norm_pre_all_gather"]
__all__ += ["rms_norm_post_all_gather", "rms_norm_pre_all_gather"]


def _order(is_centred: bool, is_sharded: bool) -> list[str]:
    """What each tile of the statistics is taken over."""
    if not is_centred:
        return ["squares"]
    return ["values", "squares"] if is_sharded else ["squares", "values"]


def _before_gathering(name: str, is_centred: bool) -> Op:
    """Gives a tile across for each statistic of a row, with that in its first column.

    They are sums. Of a sharded tensor, as on the hardware, they are means, and the residual is
    added to the tensor itself.
    """

    def statistics(x: Value, residual: Value, is_sharded: bool) -> Value:
        x = x if residual is None else x + residual
        reduce, terms = ops.mean if is_sharded else ops.sum, {"squares": x * x, "values": x}
        columns = (
            reduce(terms[kind], -1, keepdims=True) for kind in _order(is_centred, is_sharded)
        )
        return ops.concat([ops.pad(column, [(0, TILE_SIZE - 1)]) for column in columns], -1)

    compute = named(name, statistics, dtype=DataType.BFLOAT16)

    @reported(f"ttnn.{name}")
    def operation(
        input_tensor: Tensor, residual_input_tensor: Any = None, **options: Any
    ) -> Tensor:
        x, residual = require_tensor(input_tensor), residual_input_tensor
        if x.is_sharded() and residual is not None:
            x, residual = _add_to(x, residual), None
        return compute(x, residual, x.is_sharded(), **options)

    return operation


def _after_gathering(name: str, is_centred: bool) -> Op:
    def normalised(
        x: Value,
        stats: Value,
        epsilon: float = 1e-12,
        weight: Value = None,
        bias: Value = None,
        *,
        is_sharded: bool,
    ) -> Value:
        width = TILE_SIZE * (1 + is_centred)
        fits = stats.shape[:-1] == x.shape[:-1] and stats.shape[-1] % width == 0
        require(fits, f"{list(stats.shape)} is not the tiles of each device for {list(x.shape)}")
        count = 1 if is_sharded else x.shape[-1]
        means = {
            kind: ops.mean(stats[..., tile * TILE_SIZE :: width], -1, keepdims=True) / count
            for tile, kind in enumerate(_order(is_centred, is_sharded))
        }
        mean = means.get("values", 0)
        y = (x - mean) * ops.rsqrt(means["squares"] - mean * mean + epsilon)
        y = y if weight is None else y * parameter_row(weight, x)
        return y if bias is None else y + parameter_row(bias, x)

    compute = named(name, normalised)

    @reported(f"ttnn.{name}")
    def operation(input_tensor: Tensor, *args: Any, **options: Any) -> Tensor:
        is_sharded = require_tensor(input_tensor).is_sharded()
        return compute(input_tensor, *args, **options, is_sharded=is_sharded)

    return operation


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


_add_to = named("add_", lambda a, b: a + b, in_place=True)
