"""Matrix products, and embedding."""

import math
from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.ttnn.activations import activated
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.memory import DRAM_MEMORY_CONFIG, MemoryConfig
from tilecast.compat.ttnn.operation import Value, named, op_with
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import TILE_SIZE, DataType, Layout

__all__ = ["addmm", "embedding", "linear", "matmul", "matmul_batched_weights", "sparse_matmul"]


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
    """b is [inputs, outputs]. A program config supplies `fused_activation`.

    A bias has one row, a row for each of the result's, or one that is padded to a tile.
    """
    a = ops.swapaxes(a, -1, -2) if transpose_a else a
    b = ops.swapaxes(b, -1, -2) if transpose_b else b
    result = ops.matmul(a, b)
    if bias is not None:
        rows = (1, *bias.shape)[-2]
        is_padded = rows == TILE_SIZE != (1, *result.shape)[-2]
        bias = bias[..., :1, :] if is_padded else bias
        result += ops.reshape(bias, [-1]) if math.prod(bias.shape[:-1]) == 1 else bias
    return activated(result, fused_activation, activation)


linear = named("linear", product, memory_config=DRAM_MEMORY_CONFIG)
matmul = named("matmul", product, memory_config=DRAM_MEMORY_CONFIG)


@op_with(memory_config=DRAM_MEMORY_CONFIG)
def addmm(
    x: Value, mat1_tensor: Value, mat2_tensor: Value, *, alpha: float = 1, beta: float = 1
) -> Value:
    scaled = alpha * (mat1_tensor @ mat2_tensor)
    return scaled + beta * x if beta else scaled


def matmul_batched_weights(
    input_tensor_a: Tensor, input_tensors_b: Sequence[Tensor], **options: Any
) -> list[Tensor]:
    return [matmul(input_tensor_a, b, **options) for b in input_tensors_b]


@op_with(memory_config=DRAM_MEMORY_CONFIG)
def sparse_matmul(
    a: Value,
    b: Value,
    *,
    sparsity: Value,
    is_input_a_sparse: bool = False,
    is_input_b_sparse: bool = True,
) -> Value:
    """A product for each element of `sparsity`, or zeros where that is 0.

    Unless a is sparse, each of its matrices meets each of b's.
    """
    require(is_input_a_sparse or is_input_b_sparse, "one of the inputs must be sparse")
    if not is_input_a_sparse:
        a = ops.reshape(a, (*a.shape[:-2], *[1] * (len(b.shape) - 2), *a.shape[-2:]))
    products = a @ b
    return ops.where(ops.reshape(sparsity, (*products.shape[:-2], 1, 1)), products, 0)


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
