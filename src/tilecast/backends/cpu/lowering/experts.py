"""Lowers indexed products: rows are sorted by their matrix, so that each is read once, if at all.

On the way, such a product is spelled as one of all rows by all matrices, and a pick from that. The
rules for plain products then choose its format and prepack it, and the pick is merged back in.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilecast.backends.cpu.lowering.packed_matmul import PackedMatMul
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64, Array, working_type
from tilecast.ir.graph import Graph, Node, Op, TensorType, Value, rebuild
from tilecast.library.sorting import leading
from tilecast.passes.rewrite import rule
from tilecast.passes.static import is_static


@dataclass(frozen=True)
class GroupedMatMul(PackedMatMul):
    """Takes [rows, depth], the panels of several matrices, and the number of each row's matrix."""

    @property
    def name(self) -> str:
        return f"grouped_{super().name.removeprefix('packed_')}"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(F32, (operands[0].shape[0], self.columns))

    def reference(self, rows: Array, panels: Array, *chosen: Array) -> Array:
        numbers = np.clip(chosen[0], 0, len(panels) - 1)
        return super().reference(rows, panels)[numbers, np.arange(len(rows))]


@dataclass(frozen=True)
class _Pick(Op):
    """Of [matrices, rows, columns], each row from the matrix that the second operand numbers."""

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(F32, operands[0].shape[1:])


@rule(ops.IndexedMatMul)
def sort_by_matrix(value: Value, op: ops.IndexedMatMul, *operands: Value) -> Value:
    a, stack, chosen = operands
    if stack.shape[0] == 1:
        return ops.matmul(a, ops.reshape(stack, stack.shape[1:]))
    if working_type(value.dtype) != F32 or not is_static(stack):  # packing would read them all
        return op.decompose(*operands)
    (count,) = chosen.shape
    numbers, order = leading(chosen, count, 0, descending=False)
    rows = ops.with_rank(ops.Gather()(ops.widen(a), order), 3)
    products = _Pick()(ops.matmul(rows, ops.widen(stack)), numbers)
    places = ops.Put()(ops.broadcast(ops.constant(0, I64), (count,)), ops.arange(count), order)
    return ops.cast(ops.Gather()(products, places), value.dtype)


def group_products(graph: Graph) -> Graph:
    """For a graph whose products are all packed."""
    has_picks = any(isinstance(node.op, _Pick) for node in graph.nodes)
    return rebuild(graph, _merge_pick) if has_picks else graph


def _merge_pick(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
    if not isinstance(node.op, _Pick):
        return None
    products, numbers = operands
    packed, (rows, panels, *_) = products.op, products.operands
    assert isinstance(packed, PackedMatMul)
    grouped = GroupedMatMul(packed.format, packed.depth, packed.columns)
    return [grouped(ops.reshape(rows, rows.shape[1:]), panels, numbers)]
