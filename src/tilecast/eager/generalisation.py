"""Executables that serve many shapes, so that a growing length or a new scalar compiles nothing.

Ops are always built for the sizes at hand. Graphs that then differ only in numbers are of one kind.
When a new variant comes, the numbers in which it differs from the nearest older one become symbols
and inputs. Putting the numbers back gives the very graph that was asked for, so this is sound
whatever an op's definition did with its sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, TypeAlias, get_type_hints

from tilecast.compiler import build
from tilecast.errors import InputError, ShapeError
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Node, Op, Value, rebuild
from tilecast.ir.sizes import Shape, Size, Symbol, from_atom
from tilecast.runtime.options import Options
from tilecast.runtime.program import Executable
from tilecast.runtime.signature import Sizes
from tilecast.runtime.specialisation import Specialisations
from tilecast.runtime.weights.store import WeightStore

Immediate: TypeAlias = int | ops.Constant

_FEW = 4  # from this many variants on, a new one covers them all, so that compiling comes to an end
_SHORT = 8192  # kernels sum rows up to this long in float32, if they know that they are


@dataclass(frozen=True)
class Bound:
    """An executable, and what it needs besides the graph's own arguments."""

    executable: Executable
    scalars: list[Array]
    sizes: Sizes


@dataclass(frozen=True)
class _Variant:
    example: Sequence[Immediate]  # those that it was compiled for
    pattern: Sequence[Immediate | Symbol]  # the same, with a symbol for each that may vary
    executable: Executable

    def bound_to(self, numbers: Sequence[Immediate]) -> Bound:
        values: dict[Symbol, Any] = {}
        for wanted, number in zip(self.pattern, numbers, strict=True):
            value = values.setdefault(wanted, number) if isinstance(wanted, Symbol) else wanted
            if value != number:
                raise InputError(f"it has {number}", fix=f"the kernel takes {value}")
        scalars = [it.reference() for it in values.values() if isinstance(it, ops.Constant)]
        sizes = tuple(pair for pair in values.items() if isinstance(pair[1], int))
        return Bound(self.executable, scalars, sizes)


_executables = Specialisations[Hashable, _Variant](kinds_kept=1024, kept_of_a_kind=32)


def executable_for(graph: Graph, device: str) -> Bound:
    """For a graph with no symbols and no weights."""
    skeleton, numbers = _outline(graph)
    return _executables.choose(
        (device, skeleton),
        lambda variant: variant.bound_to(numbers),
        lambda older: _new_variant(older, graph, numbers, device),
    )[1]


def _new_variant(
    older: Sequence[_Variant], graph: Graph, numbers: Sequence[Immediate], device: str
) -> _Variant:
    def variant(pattern: Sequence[Immediate | Symbol], source: Graph) -> _Variant:
        return _Variant(numbers, pattern, build(source, WeightStore(), Options(device)))

    nearest = sorted((_pattern([it.example], numbers) for it in older), key=_count_symbols)[:1]
    widest = [_pattern([it.example for it in older], numbers)] if len(older) >= _FEW else []
    for pattern in (*widest, *nearest):
        with suppress(ShapeError):  # the type rules need a relation that the symbols lack
            return variant(pattern, _generalised(graph, pattern))
    return variant(numbers, graph)


def _outline(graph: Graph) -> tuple[Hashable, list[Immediate]]:
    """The graph without its numbers, and those."""
    numbers: list[Immediate] = []

    def blank(size: int) -> Size:
        numbers.append(size)
        return _range_of(size)[0]

    places = {node: at for at, node in enumerate(graph.nodes)}
    rows: list[Any] = []
    for node in graph.nodes:
        if isinstance(node.op, ops.Constant):
            numbers.append(node.op)
        op = node.op.dtype if isinstance(node.op, ops.Constant) else _with_sizes(node.op, blank)
        rows.append((type(node.op), op, node.origin, *(places[it.node] for it in node.operands)))
    ends = (tuple(places[it.node] for it in side) for side in (graph.inputs, graph.outputs))
    return (*rows, *ends), numbers


def _pattern(
    older: Sequence[Sequence[Immediate]], numbers: Sequence[Immediate]
) -> list[Immediate | Symbol]:
    """Numbers that always changed alike get one symbol."""
    histories = [*zip(numbers, *older, strict=True)]
    changing = dict.fromkeys(it for it in histories if len(set(it)) > 1)
    symbols = {
        it: Symbol(f"n{at}", *(_range_of(it[0]) if isinstance(it[0], int) else (0, None)))
        for at, it in enumerate(changing)
    }
    return [symbols.get(history, history[0]) for history in histories]


def _count_symbols(pattern: Sequence[Immediate | Symbol]) -> int:
    return len({it for it in pattern if isinstance(it, Symbol)})


def _generalised(graph: Graph, pattern: Sequence[Immediate | Symbol]) -> Graph:
    remaining = iter(pattern)
    scalars: dict[Symbol, Value] = {}

    def size(own: int) -> Size:
        return from_atom(wanted) if isinstance(wanted := next(remaining), Symbol) else own

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not isinstance(node.op, ops.Constant):
            return _with_sizes(node.op, size).apply(*operands)
        if not isinstance(wanted := next(remaining), Symbol):
            return None
        return [scalars.setdefault(wanted, ops.Input(wanted.name, node.op.dtype, ())())]

    general = rebuild(graph, change)
    return Graph((*general.inputs, *scalars.values()), general.outputs)


def _range_of(size: int) -> tuple[int, int | None]:
    return (2, _SHORT) if size <= _SHORT else (_SHORT + 1, None)


def _with_sizes(op: Op, change: Callable[[int], Size]) -> Op:
    """Sizes of 0 and 1 stay, since they decide what broadcasts."""

    def changed(size: Any) -> Any:
        if isinstance(size, tuple):
            return tuple(map(changed, size))
        if not isinstance(size, int) or abs(size) < 2:
            return size
        return change(size) if size > 0 else -change(-size)

    kind: Any = type(op)
    return replace(op, **{name: changed(getattr(op, name)) for name in _size_fields(kind)})


@cache
def _size_fields(op: Any) -> list[str]:
    hints = get_type_hints(op)
    return [field.name for field in fields(op) if hints[field.name] in (Size, Shape)]
