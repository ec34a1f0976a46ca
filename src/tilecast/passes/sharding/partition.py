"""Carries out a plan. The partitioned graph has every column's shards, and collectives between."""

from collections.abc import Iterable
from dataclasses import replace

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, originating_from
from tilecast.ir.ops.collectives import AllGather, AllReduce, Collective
from tilecast.passes.sharding.cuts import Cut, slices_along
from tilecast.passes.sharding.plan import OperandCuts, Plan
from tilecast.passes.sharding.slices import slice_of


class Partition:
    """Replicated values appear once. A pool that is cut becomes one input for each column."""

    def __init__(self, graph: Graph, columns: int) -> None:
        self.plan = Plan(graph, columns)
        self.column_of: dict[Value, int] = {}  # of the inputs that only one column has
        self.cut_of: dict[Node, Cut] = {}  # what each collective joins
        self._whole: dict[Value, Value] = {}
        self._shards: dict[tuple[Value, Cut, int], Value] = {}
        for node in graph.nodes:
            with originating_from(node.origin):
                self._rebuild(node)
        inputs = (new for old in graph.inputs for new in self._parameters(old))
        roots = (tuple(self._whole[it] for it in side) for side in (graph.outputs, graph.effects))
        self.graph = Graph(tuple(inputs), *roots)

    @property
    def replicated(self) -> Iterable[Value]:
        return self._whole.values()

    def _rebuild(self, node: Node) -> None:
        if cut := self.plan.pools.get(node.results[0]):
            self._split_pool(node.result, cut)
        elif node in self.plan.sums:
            self._whole[node.result] = self._sum(node, self.plan.sums[node])
        elif node in self.plan.sharded:
            for cut, cuts in self.plan.sharded[node].items():
                for column in cut.columns:
                    self._shards[node.result, cut, column] = self._shard(node, cut, cuts, column)
            if cut := self.plan.gathers.get(node):
                shards = (self._shards[node.result, cut, column] for column in cut.columns)
                self._whole[node.result] = self._join(
                    AllGather(cut.columns, cut.place.axis), cut, shards
                )
        else:
            operands = [self._whole[operand] for operand in node.operands]
            rebuilt = node.with_operands(operands) if operands else node
            self._whole.update(zip(node.results, rebuilt.results, strict=True))

    def _split_pool(self, pool: Value, cut: Cut) -> None:
        op = pool.op
        assert isinstance(op, ops.Pages)
        for column in cut.columns:
            own = replace(op, label=f"{op.label}@{column}", shape=cut.shape(op.shape, column))()
            self._shards[pool, cut, column], self.column_of[own] = own, column

    def _parameters(self, old: Value) -> list[Value]:
        cut = self.plan.pools.get(old)
        return [self._shards[old, cut, it] for it in cut.columns] if cut else [self._whole[old]]

    def _sum(self, node: Node, cuts: OperandCuts) -> Value:
        """The terms stay wide, so that the sum is rounded once, as on one device."""
        assert cuts[0]
        columns = cuts[0].columns
        terms = [node.op(*map(ops.widen, self._operands(node, cuts, column))) for column in columns]
        return ops.cast(self._join(AllReduce(columns), cuts[0], terms), node.result.dtype)

    def _join(self, collective: Collective, cut: Cut, shards: Iterable[Value]) -> Value:
        joined = collective(*shards)
        self.cut_of[joined.node] = cut
        return joined

    def _shard(self, node: Node, cut: Cut, cuts: OperandCuts, column: int) -> Value:
        operands, shape = self._operands(node, cuts, column), cut.shape(node.result.shape, column)
        shard = operands[0] if slices_along(node, cut) else slice_of(node, shape, operands)
        assert shard.shape == shape, f"the map of {node.op.name}'s axes is wrong"
        return shard

    def _operands(self, node: Node, cuts: OperandCuts, column: int) -> list[Value]:
        def operand(value: Value, cut: Cut | None) -> Value:
            if cut is None:
                return self._whole[value]
            if (value, cut, column) not in self._shards:
                self._shards[value, cut, column] = cut.take(self._whole[value], column)
            return self._shards[value, cut, column]

        return [*map(operand, node.operands, cuts)]
