"""The forward ops of the family `moreh_*`, which `ttnn.operations.moreh` has without the prefix."""

from typing import Any

from tilecast import ops
from tilecast.compat.formulas import axis_of
from tilecast.compat.ttnn.operation import Op, Value, named
from tilecast.compat.ttnn.products import product


def _reduced(reduce: Op, x: Value, dim: Any, keepdim: bool) -> Value:
    """Even without `keepdim`, a reduced dim stays if it is among the last two that are left."""
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    axes = sorted({axis_of(x, dim) for dim in dims})
    result = reduce(x, axes, keepdims=True)
    shape = list(result.shape)
    for axis in () if keepdim else reversed(axes):
        if axis < len(shape) - 2:
            del shape[axis]
    return ops.reshape(result, shape)


def _norm(x: Value, p: float, dim: Any = None, keepdim: bool = False) -> Value:
    if p == 0:
        return _reduced(ops.sum, ops.not_equal(x, 0), dim, keepdim)
    if abs(p) == float("inf"):
        return _reduced(ops.max if p > 0 else ops.min, ops.abs(x), dim, keepdim)
    return _reduced(ops.sum, ops.abs(x) ** p, dim, keepdim) ** (1 / p)


def _matmul(
    a: Value,
    b: Value,
    transpose_input: bool = False,
    transpose_other: bool = False,
    bias: Value = None,
) -> Value:
    return product(a, b, bias, transpose_a=transpose_input, transpose_b=transpose_other)


_DEFINITIONS: dict[str, Op] = {
    "abs_pow": lambda x, p: ops.abs(x) ** p,
    "sum": lambda x, dim=None, keepdim=False: _reduced(ops.sum, x, dim, keepdim),
    "mean": lambda x, dim=None, keepdim=False: _reduced(ops.mean, x, dim, keepdim),
    "norm": _norm,
    "cumsum": lambda x, dim: ops.cumsum(x, dim),
    "softmax": lambda x, dim: ops.softmax(x, dim),
    "softmin": lambda x, dim: ops.softmax(-x, dim),
    "logsoftmax": lambda x, dim: ops.log_softmax(x, dim),
    "matmul": _matmul,
    "bmm": lambda x, mat2: x @ mat2,
    "linear": lambda x, weight, bias=None: product(x, weight, bias, transpose_b=True),
}
OPS: dict[str, Op] = {
    name: named(f"moreh_{name}", definition) for name, definition in _DEFINITIONS.items()
}
__all__ = [f"moreh_{name}" for name in OPS]
globals().update(zip(__all__, OPS.values(), strict=True))
