"""Between rows that hold every head, and [batch, heads, length, size]."""

from tilecast import ops
from tilecast.compat.ttnn.calls import require
from tilecast.compat.ttnn.operation import Value, sizes


def split_heads(
    x: Value, kv: Value, num_heads: int, num_kv_heads: int | None, transpose_key: bool
) -> tuple[Value, Value, Value]:
    """The queries, keys and values that lie side by side in the rows of x, and then of kv."""
    x = x if kv is None else ops.concat([x, kv], -1)
    counts = [num_heads, *[num_kv_heads or num_heads] * 2]
    fits = len(x.shape) > 2 and min(counts) > 0 and x.shape[-1] % sum(counts) == 0
    require(fits, f"{list(x.shape)} does not hold {counts} heads of queries, keys and values")
    rows = ops.reshape(x, (x.shape[0], x.shape[-2], sum(counts), x.shape[-1] // sum(counts)))
    q, k, v = ops.split(ops.swapaxes(rows, 1, 2), counts, 1)
    return q, ops.swapaxes(k, 2, 3) if transpose_key else k, v


def join_heads(x: Value) -> Value:
    """Gives [batch, length, heads * size]."""
    batch, heads, length, size = sizes(x, 4)
    return ops.reshape(ops.swapaxes(x, 1, 2), (batch, length, heads * size))
