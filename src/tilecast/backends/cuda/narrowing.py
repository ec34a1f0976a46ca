"""Keeps the operands of products in 16 bits, from where they are made to where they are read.

That is bfloat16, which has float32's range: T5's activations pass the largest float16.
"""

from dataclasses import replace

from tilecast.ir import ops
from tilecast.ir.dtypes import BF16, F32, DType, working_type
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size, at_most
from tilecast.passes.rewrite import rule
from tilecast.passes.static import is_static
from tilecast.runtime.options import Options

_THINNEST = 16  # a thinner product gains nothing from tensor cores, and may hold rotary angles


def operand_type(result: Value, options: Options, *sides: Size) -> DType:
    """The type in which to multiply, for a product with these depth and columns."""
    may_round = options.precision_of(result.node.origin.module) != "float32"
    is_thin = any(at_most(side, _THINNEST - 1) for side in sides)
    return BF16 if result.dtype == F32 and may_round and not is_thin else result.dtype


def moved_from(x: Value) -> Value | None:
    """The operand whose elements `x` only shows in another order, or with constants between."""
    if isinstance(x.op, ops.Select) and isinstance(x.operands[2].op, ops.Constant):
        return x.operands[1]
    is_lookup = isinstance(x.op, ops.Gather) and not is_static(x.operands[0])
    return x.operands[0] if is_lookup or isinstance(x.op, ops.View) else None


def source_of(x: Value) -> Value:
    while (source := moved_from(x)) is not None:
        x = source
    return x


def narrowed(x: Value, dtype: DType) -> Value:
    """`x` rounded before it is moved, so that its producer can do that, or need not widen it."""
    if x.dtype == dtype:
        return x
    if isinstance(x.op, ops.Cast) and x.operands[0].dtype == dtype:
        return x.operands[0]
    if isinstance(x.op, ops.PagedAppend) and isinstance(pool := x.operands[0].op, ops.Pages):
        narrow = replace(pool, label=f"{pool.label} as {dtype.name}", dtype=dtype)()
        return x.op(narrow, narrowed(x.operands[1], dtype), *x.operands[2:])
    if moved_from(x) is None:
        return ops.cast(x, dtype)
    return x.op(*(narrowed(it, dtype) if it.dtype == x.dtype else it for it in x.operands))


@rule(ops.Reshape, ops.Transpose, ops.Slice)
def widen_last(value: Value, op: ops.View, x: Value) -> Value | None:
    """Each reader then has a cast of its own to fuse, and no wide copy is stored."""
    if isinstance(x.op, ops.Cast) and working_type(x.operands[0].dtype) == x.dtype:
        return x.op(op(*x.operands))
    return None
