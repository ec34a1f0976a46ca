"""Decides which values are computed in shards, from the maps of axes alone.

The graph is read from its outputs back. Three kinds of node join shards:

- A product with weights sums over shards of its depth, if those can come from sharded products
  or attention with no exchange between. That is the end of an MLP, or of an attention block.
- A product with weights that no other product follows, the output head, is cut by its columns.
- A table that the inputs index, an embedding, is cut by its width.

Each asks for shards of its operands, whose ops ask in turn, as far back as the weights. A value
that something needs whole is replicated, and its shards are slices. So any plan is right.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS
from tilecast.ir.graph import Graph, Node, Value, ancestors
from tilecast.passes.sharding.cuts import Cut, operand_cuts
from tilecast.passes.sharding.slices import axes_of
from tilecast.passes.static import is_static

_PRODUCTS = ops.MatMul | ops.IndexedMatMul | ops.Attention | ops.Convolution
_MOST_CUTS = 4  # of one value: more are likely to overlap, and so to repeat work
_MOST_WIDENING = 8  # a result far wider than its depth is cheaper to gather than to sum

OperandCuts = tuple[Cut | None, ...]


class Plan:
    def __init__(self, graph: Graph, columns: int) -> None:
        self.columns = columns
        self.sharded: dict[Node, dict[Cut, OperandCuts]] = {}  # the rest are replicated
        self.sums: dict[Node, OperandCuts] = {}  # the cut of each operand's depth
        self.gathers: dict[Node, Cut] = {}  # of those that are sharded
        self.pools: dict[Value, Cut] = {}

        self._axes = cache(axes_of)
        self._whole = set(graph.roots)
        self._wanted: dict[Value, dict[Cut, None]] = defaultdict(dict)  # ordered sets
        self._readers = Counter(operand for node in graph.nodes for operand in node.operands)
        self._readers.update(graph.outputs)
        self._varying = _following_from(graph.inputs, graph)
        products = (node for node in graph.nodes if isinstance(node.op, _PRODUCTS))
        self._before_products = set(ancestors(it for node in products for it in node.operands))
        if columns > 1:
            for node in reversed(graph.nodes):
                self._decide(node)

    def _decide(self, node: Node) -> None:
        result = node.results[0]
        asked = {cut: self._operand_cuts(node, cut) for cut in self._wanted[result]}
        possible = {cut: cuts for cut, cuts in asked.items() if cuts}
        most = 1 if isinstance(node.op, ops.PagedAppend) else _MOST_CUTS  # a pool has one layout
        if 0 < len(possible) == len(asked) <= most:
            self._shard(node, possible)
        elif depth_cuts := self._depth_cuts(node):
            self.sums[node] = depth_cuts
            self._ask(node, depth_cuts)
        elif (cut := self._gathered_cut(node)) and (cuts := operand_cuts(node, axes_of(node), cut)):
            self.gathers[node] = cut
            self._shard(node, {cut: cuts})
        else:
            self._whole.update(node.operands)

    def _shard(self, node: Node, ways: dict[Cut, OperandCuts]) -> None:
        self.sharded[node] = ways
        for cuts in ways.values():
            self._ask(node, cuts)
            if isinstance(node.op, ops.PagedAppend) and cuts[0]:
                self.pools[node.operands[0]] = cuts[0]

    def _ask(self, node: Node, cuts: OperandCuts) -> None:
        for operand, cut in zip(node.operands, cuts, strict=True):
            if cut:
                self._wanted[operand][cut] = None
            else:
                self._whole.add(operand)

    def _operand_cuts(self, node: Node, cut: Cut) -> OperandCuts | None:
        if node.results[0] in self._whole:
            return None
        if isinstance(node.op, ops.PagedAppend):  # each column keeps a pool of its own
            pool = node.operands[0]
            is_private = isinstance(pool.op, ops.Pages) and self._readers[pool] == 1
            if not (is_private and cut.is_complete and cut.place.axis > 1):
                return None
        return operand_cuts(node, self._axes(node), cut)

    def _depth_cuts(self, node: Node) -> OperandCuts | None:
        """The finest units that let the most products be sharded: single features, or heads."""
        if not self._has_weights(node):
            return None
        a, b, *indices = node.operands
        depth, width = b.shape[-2], node.result.shape[-1]
        if not (isinstance(depth, int) and isinstance(width, int)):
            return None
        if width > _MOST_WIDENING * depth or node.result.dtype not in FLOATS:
            return None
        best, most = None, 0
        for units in (it for it in range(depth, 1, -1) if depth % it == 0):
            left, right = (
                Cut.evenly(at, depth, units, self.columns) for at in (a.rank - 1, b.rank - 2)
            )
            if (count := self._products_behind([(a, left), (b, right)])) > most:
                best, most = (left, right, *[None] * len(indices)), count
        return best

    def _products_behind(self, pending: list[tuple[Value, Cut]]) -> int:
        """How many would be sharded if these shards were asked for."""
        products, seen = set(), set(pending)
        while pending:
            value, cut = pending.pop()
            if value in self._varying and (cuts := self._operand_cuts(value.node, cut)):
                if isinstance(value.op, _PRODUCTS):
                    products.add((value, cut))
                asked = {(x, it) for x, it in zip(value.operands, cuts, strict=True) if it} - seen
                pending += asked
                seen |= asked
        return len(products)

    def _gathered_cut(self, node: Node) -> Cut | None:
        is_head = self._has_weights(node) and node not in self._before_products
        if not (is_head and node.operands[0] in self._varying) and not self._is_embedding(node):
            return None
        width = node.result.shape[-1]
        if not isinstance(width, int) or width < 2:
            return None
        return Cut.evenly(node.result.rank - 1, width, width, self.columns)

    def _has_weights(self, node: Node) -> bool:
        fixed = [operand for operand in node.operands[:2] if operand not in self._varying]
        is_product = isinstance(node.op, ops.MatMul | ops.IndexedMatMul)
        return is_product and len(fixed) == 1 and is_static(*fixed)

    def _is_embedding(self, node: Node) -> bool:
        if not isinstance(node.op, ops.Gather) or len(node.operands) != 2:
            return False
        table, index = node.operands
        return table.rank == 2 and index in self._varying and is_static(table)


def _following_from(sources: Iterable[Value], graph: Graph) -> set[Value]:
    found = set(sources)
    for node in graph.nodes:
        if not found.isdisjoint(node.operands):
            found.update(node.results)
    return found
