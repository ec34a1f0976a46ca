"""Rebuilds a graph so that the real tokens of the whole batch form one run of rows.

A packed value keeps its axes: the batch shrinks to 1 and the length becomes the count of real
tokens, which a kernel finds at each call. Attention sees its operands spread out by sequence
again, and its kernel passes over the keys and queries that are hidden.
"""

import math

from tilecast.errors import UnsupportedError
from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I64, Number
from tilecast.ir.graph import Graph, Node, Pointwise, Value, originating_from, with_sizes
from tilecast.ir.ops.views import resized
from tilecast.ir.sizes import Shape, symbol, unused_name
from tilecast.passes.padding.mask import find_mask, mask_ties
from tilecast.passes.padding.proof import Proof
from tilecast.passes.places import Place, Places, follow_one, split_at
from tilecast.passes.tidying.control import control_in


@compiler_pass
def remove_padding(graph: Graph, mask_name: str) -> Graph:
    """Results at real positions are unchanged, and those at hidden ones are zero."""
    if node := control_in(graph):
        problem = "cannot skip padding in a model with a loop or a branch"
        raise UnsupportedError(problem, at=node.origin, fix="turn skip_padding off")
    if graph.effects:
        problem = "cannot skip padding in a model with recurrent state or assertions"
        raise UnsupportedError(
            problem, at=graph.effects[0].node.origin, fix="turn skip_padding off"
        )
    if ties := mask_ties(graph, mask_name):
        graph = with_sizes(graph, ties)
    packer = _Packer(
        Proof(graph, find_mask(graph, mask_name)), unused_name("tokens", graph.symbols)
    )
    for node in graph.nodes:
        with originating_from(node.origin):
            packer.rebuild(node)
    return Graph(graph.inputs, tuple(map(packer.output, graph.outputs)), (packer.positions,))


class _Packer:
    def __init__(self, proof: Proof, count_name: str) -> None:
        self.proof = proof
        self.rebuilt: dict[Value, Value] = {}
        self.real = ops.cast(proof.mask, BOOL)
        self.kept = self._kept_positions()
        batch, length = proof.mask.shape
        self.count = symbol(count_name, 1, batch * length)
        flat = ops.reshape(self.kept, (batch * length,))
        self.positions = positions = ops.TruePositions(self.count)(flat)
        self.sequence_of = positions / length
        self.position_of = ops.elementwise("remainder", positions, length)
        self.row_of = ops.reshape(ops.Scan("add", 0)(ops.cast(flat, I64)) - 1, (batch, length))

    def _kept_positions(self) -> Value:
        """The real ones, and those that the model picks out whatever the mask says."""
        kept, position = self.real, ops.arange(self.real.shape[1], 1, 2)
        for pick in dict.fromkeys(pick.start for pick in self.proof.picks):
            kept |= position.equals(pick)
        if self.proof.picks and any(it.fill > -math.inf for it in self.proof.attentions):
            # A hidden query that sees no key averages them all, so its whole sequence is needed.
            kept |= ops.reduce("maximum", kept & ~self.real, [1])
        return kept

    def rebuild(self, node: Node) -> None:
        value, is_packed = node.result, node.result in self.proof.packed
        if isinstance(node.op, ops.Input):
            rebuilt = self._pack(value, *self.proof.leading) if is_packed else value
        elif not is_packed:
            rebuilt = node.op(*map(self._spread, node.operands))
        elif isinstance(node.op, ops.Attention):
            *tensors, keep = map(self._spread, node.operands)
            batch, length = self.kept.shape
            # Other queries see the fewest keys that spare the kernel a look at all of them.
            fewest = ops.arange(tensors[1].shape[1]) < int(node.op.fill > -math.inf)
            keep = ops.select(ops.reshape(self.kept, (batch, 1, length, 1)), keep, fewest)
            rebuilt = self._pack(node.op(*tensors, keep), *self.proof.leading)
        else:
            shape = self._packed_shape(value.shape, *self.proof.places[value])
            operands = (self._packed_operand(node, at) for at in range(len(node.operands)))
            rebuilt = resized(node.op, shape)(*operands)
        self.rebuilt[value] = rebuilt

    def output(self, value: Value) -> Value:
        if value not in self.proof.packed:
            return self.rebuilt[value]
        with originating_from(value.node.origin):
            return self._unpack(value, self.real, 0)

    def _spread(self, value: Value) -> Value:
        """In its own shape again. The proof shows that the rest is known, or never matters."""
        if value not in self.proof.packed:
            return self.rebuilt[value]
        where_hidden = self.proof.hidden[value].get(self.proof.places[value], 0)
        return self._unpack(value, self.kept, where_hidden)

    def _packed_operand(self, node: Node, at: int) -> Value:
        operand = node.operands[at]
        x, places, axes = self.rebuilt[operand], self.proof.places[node.result], node.axes()
        if operand in self.proof.packed:
            return x
        batch, length = (it and follow_one(it, axes.result, axes.operands[at]) for it in places)
        if length:
            return self._pack(x, batch, length)
        if not batch:
            return x
        assert isinstance(node.op, Pointwise)
        return self._pack(ops.broadcast(x, node.result.shape), *places)

    def _packed_shape(self, shape: Shape, batch: Place | None, length: Place) -> Shape:
        if batch:
            shape = ops.with_axis(shape, batch.axis, shape[batch.axis] // batch.size)
        return ops.with_axis(shape, length.axis, shape[length.axis] // length.size * self.count)

    def _pack(self, x: Value, batch: Place | None, length: Place) -> Value:
        fine, axes = split_at(x.shape, [batch, length] if batch else [length])
        others = [axis for axis in range(len(fine)) if axis not in axes]
        table = ops.transpose(ops.reshape(x, fine), [*axes, *others])
        rows = ops.Gather()(table, *(self.sequence_of, self.position_of)[-len(axes) :])
        order = sorted(range(rows.rank), key=[axes[-1], *others].__getitem__)
        return ops.reshape(ops.transpose(rows, order), self._packed_shape(x.shape, batch, length))

    def _unpack(self, value: Value, present: Value, fill: Number) -> Value:
        places: Places = self.proof.places[value]
        fine, axes = split_at(value.shape, [place for place in places if place])
        others = [axis for axis in range(len(fine)) if axis not in axes]
        sizes = [1 if axis in axes else size for axis, size in enumerate(fine)]
        sizes[axes[-1]] = self.count
        table = ops.transpose(ops.reshape(self.rebuilt[value], sizes), [*axes, *others])
        tokens, rest = tuple(fine[axis] for axis in axes), table.shape[len(axes) :]
        rows = ops.Gather()(
            ops.reshape(table, (self.count, *rest)), ops.reshape(self.row_of, tokens)
        )
        filled = ops.select(ops.reshape(present, tokens + (1,) * len(rest)), rows, fill)
        order = sorted(range(len(fine)), key=[*axes, *others].__getitem__)
        return ops.reshape(ops.transpose(filled, order), value.shape)
