"""Stops attention to a cache at the last key that any query sees, however large the cache is."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Pointwise, Value, rebuild
from tilecast.ir.ops.views import resized
from tilecast.ir.sizes import Size, at_most, symbol, unused_name

_SHORTEST = 256  # below this, finding the last key costs about what it saves
_DEEPEST = 24  # more steps than decoding any format takes
_LIGHT = Pointwise | ops.View | ops.Concat


@compiler_pass
def trim_unseen_keys(graph: Graph) -> Graph:
    """The number of keys becomes a size that a kernel finds in the mask."""
    chosen = {node for node in graph.nodes if _reads_cache(node)}
    visible: dict[Value, Value] = {}  # layers share their mask

    def shorten(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if node not in chosen:
            return None
        query, key, value, bias, keep = operands
        if keep not in visible:
            name = unused_name(f"keys.{len(visible)}", graph.symbols)
            visible[keep] = _keys_up_to_last(keep, symbol(name, 1, key.shape[1]))
        (length,) = visible[keep].shape
        keep = _cut(keep, keep.rank - 1, length)
        bias = bias if bias.shape[-1:] in ((), (1,)) else _cut(bias, bias.rank - 1, length)
        return node.op.apply(query, _cut(key, 1, length), _cut(value, 1, length), bias, keep)

    if not chosen:
        return graph
    graph = rebuild(graph, shorten)
    return replace(graph, effects=_among(graph.effects, visible.values()))


def _among(effects: Sequence[Value], more: Iterable[Value]) -> tuple[Value, ...]:
    return tuple(sorted((*effects, *more), key=lambda it: it.node.birth))


def _reads_cache(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Attention) or op.fill != -math.inf or not op.zero_empty_rows:
        return False  # with another fill, hidden keys may count
    _, key, _, _, keep = node.operands
    keys = key.shape[1]
    if keep.shape[-1:] != (keys,) or at_most(keys, _SHORTEST) or not at_most(1, keys):
        return False
    pending, seen = [key], {key}
    while pending:
        value = pending.pop()
        if isinstance(value.op, ops.Gather):
            return isinstance(value.operands[0].op, ops.Input | ops.Put)
        if isinstance(value.op, _LIGHT):
            pending += (operand for operand in value.operands if operand not in seen)
            seen.update(value.operands)
    return False


def _keys_up_to_last(keep: Value, length: Size) -> Value:
    keys = ops.arange(keep.shape[-1])
    last = ops.reduce("maximum", ops.select(keep, keys, 0), range(keep.rank))
    return ops.TruePositions(length)(keys <= ops.reshape(last, ()))


def _cut(x: Value, axis: int, length: Size) -> Value:
    """The start of x along an axis, computed from no more of its operands than that needs."""

    @cache
    def cut(value: Value, axis: int, depth: int) -> Value:
        op = value.op
        if not depth or not isinstance(op, _LIGHT | ops.Gather) or isinstance(op, ops.Check):
            return ops.narrow(value, axis, 0, length)
        axes = value.node.axes()
        factors = axes.result[axis]
        holders = [it for layout in axes.operands for it in layout if set(it) & set(factors)]
        if len(factors) != 1 or set(holders) != {factors}:
            return ops.narrow(value, axis, 0, length)
        operands = (
            cut(operand, layout.index(factors), depth - 1) if factors in layout else operand
            for operand, layout in zip(value.operands, axes.operands, strict=True)
        )
        return resized(op, ops.with_axis(value.shape, axis, length))(*operands)

    return cut(x, axis, _DEEPEST)
