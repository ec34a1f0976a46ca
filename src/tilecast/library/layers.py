"""Matrix products and norms."""

from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size, product


def matmul(a: Value, b: Value) -> Value:
    """As in NumPy: leading axes broadcast, and either side may be a vector."""
    right = b if b.rank > 1 else ops.reshape(b, (*b.shape, 1))
    result = ops.matmul(ops.with_rank(a, max(a.rank, 2)), right)
    columns = b.shape[-1:] if b.rank > 1 else ()
    return ops.reshape(result, (*result.shape[:-2], *a.shape[-2:-1], *columns))


def normalised(norm: ops.RowOp, x: Value, axis: int) -> Value:
    """The norm over all axes from `axis` on."""
    rows = ops.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
    return ops.reshape(norm(rows), x.shape)


def grouped(x: Value, groups: Size) -> Value:
    """[batch, channels, ...] with one row for each group of channels."""
    return ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups * product(x.shape[2:])))


def group_norm(x: Value, groups: Size, eps: float) -> Value:
    return ops.reshape(ops.LayerNorm(eps)(grouped(x, groups)), x.shape)


def batch_norm(
    x: Value, mean: Value, variance: Value, eps: float, gain: Value | None, bias: Value | None
) -> Value:
    """The statistics, the gain and the bias broadcast to x."""
    scale = ops.rsqrt(variance + eps)
    y = (x - mean) * (scale * gain if gain else scale)
    return y + bias if bias else y


def along(vector: Value, axis: int, x: Value) -> Value:
    """One value for each position of an axis of x, in its type and so as to broadcast to it."""
    return ops.reshape(ops.cast(vector, x.dtype), (x.shape[axis], *(1,) * (x.rank - axis - 1)))
