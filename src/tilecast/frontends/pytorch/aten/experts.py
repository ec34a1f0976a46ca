"""Products in which each row has a matrix of its own, as in a mixture of experts."""

from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import TensorType, Value
from tilecast.library import experts


@translates("_grouped_mm", "grouped_mm_fallback")
def grouped_matmul(
    out: TensorType, rows: Value, stack: Value, ends: Value | None, bias: Any = None, *_: Any
) -> Value:
    if (rows.rank, stack.rank) != (2, 3) or ends is None or bias is not None:
        raise UnsupportedError("grouped_mm needs a matrix, a stack of them, offsets and no bias")
    rows = ops.reshape(rows, (out.shape[0], stack.shape[1]))
    return experts.grouped_matmul(ops.widen(rows), ops.widen(stack), ops.cast(ends, I64))
