"""Collectives between ranks, as host steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, Array, DType, working_type
from tilecast.ir.graph import Graph, Node, TensorType, Value
from tilecast.ir.ops.collectives import AllGather, Collective
from tilecast.ir.ops.host import HostOp
from tilecast.ir.sizes import Shape
from tilecast.passes.sharding.devices import one_column
from tilecast.passes.sharding.partition import Partition
from tilecast.runtime.ranks import Group, Ranks

BATON = np.zeros((), BOOL)


@dataclass(frozen=True)
class Exchange(HostOp):
    """Takes a baton, and this rank's operand if it has one. Gives the result, and the baton.

    All ranks must join in every exchange, in one order, even one that has no use for the result.
    No pass can drop, merge or reorder steps that hand a baton on.
    """

    collective: Collective
    dtype: DType
    result: Shape
    shapes: tuple[Shape, ...]  # of each rank's operand
    ranks: Ranks
    group: Group

    @property
    def name(self) -> str:
        return self.collective.name

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return TensorType(self.dtype, self.result), operands[0]

    def reference(self, baton: Array, *own: Array) -> tuple[Array, Array]:
        shapes: Any = self.shapes
        shape = shapes[self.group.index(self.ranks.own)]
        sent = own[0] if own else np.zeros(shape, working_type(self.dtype))
        if isinstance(self.collective, AllGather):
            shards = self.ranks.gather(sent, self.group, shapes)
            return np.concatenate(shards, self.collective.axis), baton
        return self.ranks.sum(sent, self.group), baton


def rank_graph(partition: Partition, ranks: Ranks, row: Group) -> Graph:
    """This rank's part. Its first input is the baton, and outputs past the model's are spare."""
    batons = [ops.Input("baton", BATON.dtype, BATON.shape)()]

    def exchange(node: Node, own: Sequence[Value]) -> Value:
        op, whole = node.op, node.result
        assert isinstance(op, Collective)
        shares = dict(zip(op.columns, (it.shape for it in node.operands), strict=True))
        idle = ops.with_axis(whole.shape, op.axis, 0) if isinstance(op, AllGather) else whole.shape
        shapes = tuple(shares.get(column, idle) for column in range(len(row)))
        step = Exchange(op, whole.dtype, whole.shape, shapes, ranks, row)
        result, baton = step.apply(batons[-1], *own)
        batons.append(baton)
        return result

    graph = one_column(partition, row.index(ranks.own), exchange)
    return Graph((batons[0], *graph.inputs), (*graph.outputs, batons[-1]))
