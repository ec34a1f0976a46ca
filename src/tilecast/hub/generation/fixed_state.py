"""Keeps a step's recurrent and convolution state in the cache, clear of any rows of padding."""

from collections.abc import Mapping, Sequence

from tilecast.ir import ops
from tilecast.ir.declared_state import FixedState, KVState
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Node, Value
from tilecast.ir.ops.views import viewed


class FixedStates:
    """In a ragged batch, a sequence's state must stop at its last real token."""

    def __init__(self, following: Mapping[Value, Value], tokens: KVState) -> None:
        """`following` has the next value of each input that is state."""
        batch, _, self._new = tokens.sizes
        self.declared, self._counts = FixedState("state", batch), tokens.real_counts()
        self._reads = {old: self.declared.read(old.dtype, old.shape[1:]) for old in following}
        self._windows = {new for old, new in following.items() if self._is_window(old, new)}
        scanned = {viewed(new).node: old for old, new in following.items()}
        self._scans = {node for node, old in scanned.items() if self._is_scan(old, node)}
        self._takes_ragged = len(self._windows) + len(self._scans) == len(following)

    def changed(self, node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        """For `rebuild`."""
        if node.results[0] in self._reads:
            return [self._reads[node.result]]
        if node in self._scans:
            return [node.op(*self._idle_in_padding(*operands))]
        return None

    def writes(self, following: Sequence[Value]) -> list[Value]:
        """The effects that keep the rebuilt graph's next states."""
        for old, new in zip(self._reads.values(), following, strict=True):
            self.declared.write(old, self._window(new) if self._is_window(old, new) else new)
        if self._takes_ragged:
            return self.declared.writes
        check = ops.Assert("this model's state needs as many new tokens in each sequence")
        return [check(ops.cast(self._counts.equals(self._new), I64)), *self.declared.writes]

    def _is_window(self, old: Value, new: Value) -> bool:
        """Whether it is the end of the old state and the new tokens, along the last axis."""
        last = old.rank - 1
        if new.op != ops.Slice(last, self._new, old.shape[last], 1):
            return False
        (joined,) = new.operands
        return joined.op == ops.Concat(last) and joined.operands[0] is old

    def _is_scan(self, old: Value, node: Node) -> bool:
        if not isinstance(node.op, ops.LinearRecurrence):
            return False
        return viewed(node.operands[0]) is old and node.operands[1].shape[2] == self._new

    def _window(self, end: Value) -> Value:
        places = self._for_each_sequence(end.rank) + ops.arange(end.shape[-1])
        return ops.take_along(end.operands[0], -1, ops.broadcast(places, end.shape))

    def _idle_in_padding(self, *operands: Value) -> list[Value]:
        state, query, key, value, decay, *erased = operands

        def unless_padding(x: Value, otherwise: int) -> Value:
            is_real = ops.arange(self._new, 2, x.rank) < self._for_each_sequence(x.rank)
            return ops.select(is_real, x, otherwise)

        key, value, *erased = (unless_padding(x, 0) for x in (key, value, *erased))
        return [state, query, key, value, unless_padding(decay, 1), *erased]

    def _for_each_sequence(self, rank: int) -> Value:
        return ops.reshape(self._counts, (self._counts.shape[0], *(1,) * (rank - 1)))
