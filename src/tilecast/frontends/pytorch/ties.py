"""Finds the symbols that are one size, although export never says so.

That happens to a mask and its ids. The two must be equal in the example, and related.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx import GraphModule, Node

from tilecast.frontends.pytorch.fx import calls

_Pairs: TypeAlias = Iterator[tuple[sympy.Basic, sympy.Basic]]


def tied_symbols(
    module: GraphModule,
    conditions: Iterable[sympy.Basic],
    traced: Mapping[sympy.Symbol, int],
    axes: Mapping[sympy.Symbol, int],
) -> dict[sympy.Symbol, sympy.Symbol]:
    """{m: n} where m is n. `axes` has the axis of an input that each symbol measures."""
    equations = [(it.lhs, it.rhs) for it in conditions if isinstance(it, sympy.Eq)]
    pairs = [pair for sides in equations for pair in _on_same_axes(sides, axes)]
    for node in calls(module):
        if node.target is torch.ops.aten.scaled_dot_product_attention.default:
            pairs += _attended(node)
        if node.target is torch.ops.aten.index.Tensor:
            for sides in _read_by_ranges(node):
                pairs += [sides, *_on_same_axes(sides, axes)]

    same: dict[sympy.Symbol, sympy.Symbol] = {}
    for pair in pairs:
        m, n = (same.get(it, it) for it in pair)
        if m != n and m in traced and traced[m] == traced.get(n):
            same = {it: n if other == m else other for it, other in same.items()} | {m: n}
    return same


def _on_same_axes(sides: tuple[sympy.Basic, ...], axes: Mapping[sympy.Symbol, int]) -> _Pairs:
    mentioned = [axis for axis in axes if any(axis in side.free_symbols for side in sides)]
    return ((m, n) for n, m in combinations(mentioned, 2) if axes[m] == axes[n])


def _attended(node: Node) -> _Pairs:
    """The axes that a query, a key and a value have in common."""
    query, key, value = (it.meta["val"].shape[::-1] for it in node.args[:3])
    shared = *zip(key[2:], query[2:], strict=False), *zip(value[1:], key[1:], strict=False)
    return _symbolic([*shared, (key[0], query[0])])


def _read_by_ranges(node: Node) -> _Pairs:
    """(m, n) where x[arange(n)] reads an axis of size m."""
    x, indices = node.args
    return _symbolic(zip(x.meta["val"].shape, map(_range_length, indices), strict=False))


def _symbolic(pairs: Iterable[tuple[Any, Any]]) -> _Pairs:
    for m, n in pairs:
        if isinstance(m, torch.SymInt) and isinstance(n, torch.SymInt):
            yield m.node.expr, n.node.expr


def _range_length(node: Any) -> Any:
    """n, if the node is arange(n) with nothing but axes of size 1 added."""
    while isinstance(node, Node) and node.op == "call_function":
        name = str(node.target)
        if name == "aten.arange.default":
            return node.meta["val"].shape[0]
        adds_zero = name == "aten.add.Tensor" and node.args[1] == 0
        if not adds_zero and not name.startswith(("aten.unsqueeze", "aten.slice.", "aten.view.")):
            break
        node = node.args[0]
    return None
