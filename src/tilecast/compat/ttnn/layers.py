"""Products, embedding and norms."""

import math
from typing import Any

from tilecast import ops
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.memory import DRAM_MEMORY_CONFIG, MemoryConfig
from tilecast.compat.ttnn.operation import Op, Value, named, op, op_with
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import TILE_SIZE, DataType, Layout
from tilecast.compat.ttnn.unary import activated

__all__ = ["embedding", "layer_norm", "linear", "matmul", "rms_norm", "rms_norm_post_all_gather"]
__all__ += ["rms_norm_pre_all_gather"]


def product(
    a: Value,
    b: Value,
    bias: Value = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: Any = None,
    fused_activation: Any = None,
) -> Value:
    """b is [inputs, outputs]. A program config supplies `fused_activation`."""
    a = ops.swapaxes(a, -1, -2) if transpose_a else a
    b = ops.swapaxes(b, -1, -2) if transpose_b else b
    result = ops.matmul(a, b)
    if bias is not None:
        result += ops.reshape(bias, [-1]) if math.prod(bias.shape[:-1]) == 1 else bias
    return activated(result, fused_activation, activation)


linear = named("linear", product, memory_config=DRAM_MEMORY_CONFIG)
matmul = named("matmul", product, memory_config=DRAM_MEMORY_CONFIG)


@function
def embedding(
    x: Tensor,
    weight: Tensor,
    *,
    padding_idx: int | None = None,
    layout: Layout | None = None,
    embeddings_type: object = None,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """`padding_idx` and `embeddings_type` only tell the hardware which rows to keep at hand."""
    layout = layout or require_tensor(weight).layout
    dtype = dtype if layout is Layout.TILE else None
    options = {"dtype": dtype, "memory_config": memory_config, "output_tensor": output_tensor}
    return _embedding(x, weight, layout, **options)


@op_with(like="weight", stored=["weight"])
def _embedding(x: Value, weight: Value, layout: Layout) -> Value:
    is_table = len(weight.shape) > 1 and math.prod(weight.shape[:-2]) == 1
    require(is_table, f"the table is {list(weight.shape)}", "it must be [V, H] or [1, 1, V, H]")
    are_rows = x.shape and math.prod(x.shape[1:-1]) == 1
    require(are_rows, f"the ids are {list(x.shape)}", "they must be [S], [B, S] or [B, 1, 1, S]")
    ids = ops.cast(ops.cast(x, "int64"), "uint32")  # so that a negative id is out of range
    rows = ops.gather(weight, ids, -2)
    return ops.reshape(rows, (*x.shape[:-1][:1], x.shape[-1], weight.shape[-1]))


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


@op_with(dtype=DataType.BFLOAT16)
def rms_norm_pre_all_gather(x: Value, residual_input_tensor: Value = None) -> Value:
    """One tile across, with each row's sum of squares in its first column."""
    x = x if residual_input_tensor is None else x + residual_input_tensor
    return ops.pad(ops.sum(x * x, -1, keepdims=True), [(0, TILE_SIZE - 1)])


@op
def rms_norm_post_all_gather(
    x: Value, stats: Value, epsilon: float = 1e-12, weight: Value = None, bias: Value = None
) -> Value:
    fits = stats.shape[:-1] == x.shape[:-1] and stats.shape[-1] % TILE_SIZE == 0
    require(fits, f"{list(stats.shape)} is not a tile from each device for {list(x.shape)}")
    mean_square = ops.mean(stats[..., ::TILE_SIZE], -1, keepdims=True) / x.shape[-1]
    x = x * ops.rsqrt(mean_square + epsilon)
    x = x if weight is None else x * _row(weight, x)
    return x if bias is None else x + _row(bias, x)


def _row(parameter: Value, x: Value) -> Value:
    """A norm's parameter comes folded into rows of 32, or as the first row of its tiles."""
    if parameter is None:
        return None
    width = x.shape[-1]
    fits = width in (math.prod(parameter.shape), *parameter.shape[-1:])
    require(fits, f"{list(parameter.shape)} is no weight or bias for rows of {width}")
    return ops.reshape(parameter, [-1, width])[0]
