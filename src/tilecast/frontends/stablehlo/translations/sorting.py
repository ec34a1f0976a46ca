"""Sorting, and the largest few. Equal elements always keep their order."""

from collections.abc import Sequence

from tilecast.frontends.stablehlo.translations.bits import in_total_order
from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Value
from tilecast.ir.ops.scalars import scalar_function
from tilecast.ir.sizes import Size


@translates("sort")
def sort(op: MlirOp, *operands: Value) -> list[Value]:
    axis = op.get("dimension", -1) % operands[0].rank
    return _leading(op.scalar_function(), op.alike(*operands), axis, operands[0].shape[axis])


@translates("chlo.top_k", "@mhlo.topk", "@stablehlo.dynamic_top_k")
def top_k(op: MlirOp, x: Value, dynamic: Value | None = None) -> list[Value]:
    is_greater = scalar_function(lambda a, b: in_total_order(a) > in_total_order(b), x.dtype)
    count = op["k"] if dynamic is None else op.shapes.sizes(dynamic)
    places = ops.Sort(is_greater, x.rank - 1, count)(x)
    return [ops.take_along(x, x.rank - 1, places), places]


@translates("@ApproxTopK", "@stablehlo.dynamic_approx_top_k")
def approximate_top_k(op: MlirOp, x: Value, places: Value, *rest: Value) -> list[Value]:
    """Computed exactly, as XLA does on a CPU. The operands end with two initial values, and k."""
    axis = op["reduction_dim"]
    count = op.shapes.sizes(rest[2]) if rest[2:] else op.mlir.results[0].type.shape[axis]
    return _leading(op.scalar_function(), op.alike(x, places), axis, count)


def _leading(precedes: Graph, tensors: Sequence[Value], axis: int, count: Size) -> list[Value]:
    places = ops.Sort(precedes, axis, count)(*tensors)
    return [ops.take_along(x, axis, places) for x in tensors]
