"""Products in which each row has a matrix of its own, as in a mixture of experts."""

from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.sizes import product
from tilecast.library.sorting import search_sorted


def grouped_matmul(rows: Value, stack: Value, ends: Value) -> Value:
    """Matrix i takes the rows from ends[i - 1] up to ends[i]. Any rows after those give zeros."""
    chosen = search_sorted(ends, ops.arange(rows.shape[0]), is_right=True)
    is_used = ops.reshape(chosen < stack.shape[0], (rows.shape[0], 1))
    return ops.select(is_used, ops.IndexedMatMul()(rows, stack, chosen), 0)


def product_with_picked(a: Value, b: Value) -> Value | None:
    """a @ b without copying the matrices, if one side is `stack[index]` and the other vectors."""
    if a.rank != b.rank or a.shape[:-2] != b.shape[:-2]:
        return None
    if a.shape[-2] == 1 and (picks := _picks_of(b)):
        vectors, (stack, chosen) = a, picks
    elif b.shape[-1] == 1 and (picks := _picks_of(a)):
        vectors, stack, chosen = b, ops.swap_axes(picks[0], 1, 2), picks[1]
    else:
        return None
    count = product(a.shape[:-2])
    rows = ops.reshape(vectors, (count, stack.shape[1]))
    result = ops.IndexedMatMul()(rows, ops.cast(stack, rows.dtype), ops.reshape(chosen, (count,)))
    return ops.reshape(result, (*a.shape[:-1], b.shape[-1]))


def _picks_of(matrices: Value) -> tuple[Value, Value] | None:
    """The stack and the index that they were gathered by."""
    source = matrices
    while isinstance(source.op, ops.Cast) and source.dtype == ops.widen(source.operands[0]).dtype:
        (source,) = source.operands
    if not isinstance(source.op, ops.Gather) or len(source.operands) != 2:
        return None
    stack, index = source.operands
    return (stack, index) if stack.rank == 3 else None
