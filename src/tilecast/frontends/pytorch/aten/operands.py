"""PyTorch's rules for the types and shapes of operands."""

from collections.abc import Sequence
from typing import Any

import torch

from tilecast.frontends.pytorch.shapes import dtype_of
from tilecast.ir import ops
from tilecast.ir.dtypes import DType, working_type
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import Expr, Size


def spelled_as(x: Value, shape: Sequence[Size]) -> Value:
    """x, which broadcasts to `shape`, with each size written as it is there."""
    aligned = shape[len(shape) - x.rank :]
    return ops.reshape(
        x, [1 if own == 1 else size for own, size in zip(x.shape, aligned, strict=True)]
    )


def converted(operand: Any, dtype: DType, shape: Sequence[Size]) -> Value:
    return spelled_as(ops.cast(ops.as_value(operand, dtype), dtype), shape)


def promoted(out: TensorType, *operands: Any) -> list[Value]:
    """Operands for arithmetic whose result is `out`. 16-bit floats are computed in float32."""
    return [converted(operand, working_type(out.dtype), out.shape) for operand in operands]


def common_type(a: Any, b: Any) -> DType:
    """The type in which two operands are compared."""

    def stand_in(operand: Any) -> Any:
        if not isinstance(operand, Value):
            return 1 if isinstance(operand, Expr) else operand
        dtype = getattr(torch, operand.dtype.name)
        return torch.empty([0] * min(operand.rank, 1), dtype=dtype, device="meta")

    return dtype_of(torch.result_type(stand_in(a), stand_in(b)))


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.rank, 1)
