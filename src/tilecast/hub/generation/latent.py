"""Latent attention caches short rows, and expands all of them to keys and values at every step.

Here each is expanded once, and the result is cached. Attention then reads it as any other cache.
"""

from collections.abc import Sequence
from functools import cache

from tilecast.hub.generation.step import SYMBOLS
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, ancestors, rebuild
from tilecast.ir.ops.views import viewed
from tilecast.ir.sizes import symbols_in
from tilecast.passes.places import Place, follow_one
from tilecast.passes.sharding.slices import axes_of, slice_of

_LENGTH = SYMBOLS.past + SYMBOLS.new


class _MixesTokens(Exception):
    pass


def joins_past(node: Node, operands: Sequence[Value], past: Value) -> bool:
    """Whether it puts new rows, [batch, heads, tokens, size], after cached ones."""
    return node.op == ops.Concat(2) and len(operands) == 2 and viewed(operands[0]) is past


def with_expansions_cached(step: Graph, past: Value) -> Graph:
    def expand_once(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not isinstance(node.op, ops.Attention) or operands[1].shape[1] != _LENGTH:
            return None
        query, key, value, *masks = operands
        if key.dtype != past.dtype:
            return None
        try:
            rows = _of_new_tokens([key, value], past)
        except _MixesTokens:
            return None
        return rows and [node.op(query, *(_after_past(it, past) for it in rows), *masks)]

    return rebuild(step, expand_once)


def _of_new_tokens(tensors: Sequence[Value], past: Value) -> list[Value] | None:
    """Their last columns, from the new tokens alone. None if no product is saved by that."""
    products: list[bool] = []

    @cache
    def new_part(value: Value, place: Place | None) -> Value:
        node = value.node
        if place is None:
            if past.node in ancestors([value]) or _LENGTH in value.shape:
                raise _MixesTokens
            return value
        if joins_past(node, node.operands, past) and place.axis == 2:
            return node.operands[1]
        if not node.operands or len(node.results) > 1:
            raise _MixesTokens
        axes = axes_of(node)
        if follow_one(place, axes.result, axes.result) is None:
            raise _MixesTokens
        places = (follow_one(place, axes.result, layout) for layout in axes.operands)
        operands = [*map(new_part, node.operands, places)]
        products.append(isinstance(node.op, ops.MatMul))
        shape = ops.with_axis(
            value.shape, place.axis, value.shape[place.axis] // _LENGTH * SYMBOLS.new
        )
        part = slice_of(node, shape, operands)
        if part.shape != shape or symbols_in(SYMBOLS.past) & part.node.symbols:
            raise _MixesTokens
        return part

    parts = [new_part(tensor, Place(1, _LENGTH)) for tensor in tensors]
    return parts if any(products) else None


def _after_past(rows: Value, past: Value) -> Value:
    """As the traced cache would give them. Both are [batch, tokens, heads, size]."""
    batch, _, heads, size = rows.shape
    spaced = ops.reshape(past, (batch, 1, SYMBOLS.past, 1))
    earlier = ops.broadcast(spaced, (batch, heads, SYMBOLS.past, size))
    return ops.swap_axes(ops.Concat(2)(earlier, ops.swap_axes(rows, 1, 2)), 1, 2)
