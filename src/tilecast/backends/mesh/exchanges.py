"""Collectives between ranks, as host steps."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.dtypes import Array, DType, working_type
from tilecast.ir.graph import Graph, Node, TensorType, Value
from tilecast.ir.ops.collectives import AllGather, Collective
from tilecast.ir.ops.host import HostOp
from tilecast.ir.sizes import Shape
from tilecast.passes.sharding.devices import one_column
from tilecast.passes.sharding.partition import Partition
from tilecast.runtime.ranks import Group, Ranks


@dataclass(frozen=True)
class Exchange(HostOp):
    """A collective on this rank's operand, if it has one.

    All ranks must join in every exchange, in one order, so each is an effect of the graph.
    """

    turn: int  # tells it from an equal one, with which it must not be merged
    collective: Collective
    dtype: DType
    result: Shape
    shapes: tuple[Shape, ...]  # of each rank's operand
    ranks: Ranks
    group: Group

    @property
    def name(self) -> str:
        return self.collective.name

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.dtype, self.result)

    def reference(self, *own: Array) -> Array:
        shapes: Any = self.shapes
        shape = shapes[self.group.index(self.ranks.own)]
        sent = own[0] if own else np.zeros(shape, working_type(self.dtype))
        if isinstance(self.collective, AllGather):
            shards = self.ranks.gather(sent, self.group, shapes)
            return np.concatenate(shards, self.collective.axis)
        return self.ranks.sum(sent, self.group)


@compiler_pass
def rank_graph(partition: Partition, ranks: Ranks, row: Group) -> Graph:
    """This rank's part."""
    turns = itertools.count()

    def exchange(node: Node, own: Sequence[Value]) -> Value:
        op, whole = node.op, node.result
        assert isinstance(op, Collective)
        shares = dict(zip(op.columns, (operand.shape for operand in node.operands), strict=True))
        idle = ops.with_axis(whole.shape, op.axis, 0) if isinstance(op, AllGather) else whole.shape
        shapes = tuple(shares.get(column, idle) for column in range(len(row)))
        return Exchange(next(turns), op, whole.dtype, whole.shape, shapes, ranks, row)(*own)

    return one_column(partition, row.index(ranks.own), exchange)
