"""Proves which values can hold real tokens only, or names the op that prevents it."""

from tilecast.errors import UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS
from tilecast.ir.graph import Graph, Node, Pointwise, Value
from tilecast.passes.padding.hidden import constants_where_hidden
from tilecast.passes.places import Place, Places, follow, follow_one

# A key whose score is this far down gets a weight of exactly zero beside any real score.
_HIDES_KEY = -1e4


class Proof:
    """Floats that come from the tokens are packed, and so is all that follows token by token.

    Integers, such as ids, stay as they are until then: that is cheap, and always exact.
    """

    def __init__(self, graph: Graph, mask: Value) -> None:
        self.mask = mask
        self.leading = self._at_axes(0, 1)
        self.hidden = constants_where_hidden(graph, mask, self.leading)
        tokens = [it for it in graph.inputs if it is not mask and it.shape[:2] == mask.shape]
        self.places: dict[Value, Places] = dict.fromkeys(tokens, self.leading)
        self.packed = {it for it in tokens if it.dtype in FLOATS}
        self.picks: list[ops.Slice] = []  # single positions that are read even if hidden
        self.attentions: list[ops.Attention] = []
        for node in graph.nodes:
            if any(operand in self.places for operand in node.operands):
                self._visit(node)

    def _at_axes(self, batch_axis: int, length_axis: int) -> Places:
        batch, length = self.mask.shape
        return None if batch == 1 else Place(batch_axis, batch), Place(length_axis, length)

    def _visit(self, node: Node) -> None:
        packed = [operand for operand in node.operands if operand in self.packed]
        if isinstance(node.op, ops.Attention):
            self._visit_attention(node, node.op)
        elif (places := self._token_by_token(node)) is not None:
            self.places[node.result] = places
            if packed or node.result.dtype in FLOATS:
                self.packed.add(node.result)
        elif packed and isinstance(node.op, ops.Slice) and self._picks_one(node.op, packed[0]):
            self.picks.append(node.op)
        elif not all(map(self._is_known_where_hidden, packed)):
            raise _refusal(node, "mixes masked positions into real results")

    def _visit_attention(self, node: Node, op: ops.Attention) -> None:
        query, key, value, bias, keep = node.operands
        if any(it in self.packed and self.places[it] != self.leading for it in (query, key, value)):
            raise _refusal(node, "does not run along the tokens of each sequence")
        if not all(self._is_known_where_hidden(it) for it in (bias, keep) if it in self.packed):
            raise _refusal(node, "has a bias that comes from masked positions")
        hides = op.fill <= _HIDES_KEY and self._at_hidden_keys(keep) is False
        hides = hides or (self._at_hidden_keys(bias) or 0) <= _HIDES_KEY
        if not hides and (key in self.packed or value in self.packed):
            raise _refusal(node, "does not hide the masked keys")
        self.attentions.append(op)
        if query in self.packed:
            self.places[node.result] = self.leading
            self.packed.add(node.result)

    def _at_hidden_keys(self, scores: Value) -> bool | float | None:
        return self.hidden[scores].get(self._at_axes(scores.rank - 4, scores.rank - 1))

    def _token_by_token(self, node: Node) -> Places | None:
        """Where the tokens are in the result, if each depends only on itself in the operands."""
        axes = node.axes()
        pairs = zip(node.operands, axes.operands, strict=True)
        leads = self.packed if self.packed.intersection(node.operands) else self.places
        found = {
            follow(self.places[it], layout, axes.result) for it, layout in pairs if it in leads
        }
        if len(found) > 1 or (places := found.pop()) is None:
            return None
        # Packing merges the sequences, so only a pointwise op can still tell them apart.
        if isinstance(node.op, Pointwise | ops.Broadcast):
            return places
        for layout in axes.operands:
            batch, length = (place and follow_one(place, axes.result, layout) for place in places)
            if batch and not length:
                return None
        return places

    def _picks_one(self, op: ops.Slice, x: Value) -> bool:
        length = self.mask.shape[1]
        return op.length == 1 and self.places[x][1].axis == op.axis and x.shape[op.axis] == length

    def _is_known_where_hidden(self, value: Value) -> bool:
        return self.places[value] in self.hidden[value]


def _refusal(node: Node, reason: str) -> UnsupportedError:
    problem = f"cannot skip padding, because {node.op.name} {reason}"
    return UnsupportedError(
        problem, at=node.origin, fix="mask them there, or turn skip_padding off"
    )
