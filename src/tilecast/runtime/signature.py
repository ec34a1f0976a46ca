"""What a program takes, and the check of each call against it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, TypeAlias

from tilecast.errors import InputError
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, TensorType
from tilecast.ir.ops import RequireSize
from tilecast.ir.sizes import Size, Symbol, as_symbol, at_most, evaluate, stride_along, symbols_in
from tilecast.runtime.arguments import (
    PASS_A_TENSOR,
    Parameters,
    as_array,
    is_same_value,
    share_memory,
)
from tilecast.runtime.tensors import Adopter, is_torch, to_numpy

Sizes: TypeAlias = tuple[tuple[Symbol, int], ...]
InputShapes: TypeAlias = tuple[tuple[int, ...], ...]

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Guard:
    """A condition on sizes: `margin` must not be negative."""

    margin: Size
    requirement: str


def guards_of(graph: Graph) -> list[Guard]:
    """What the graph's own ops need of the inputs' sizes, so that no kernel leaves a buffer."""
    return [
        it for it in all_guards_of(graph) if graph.found_sizes.isdisjoint(symbols_in(it.margin))
    ]


def all_guards_of(graph: Graph) -> list[Guard]:
    """Also those on sizes from data, which can only be checked during a call.

    A loop's or a branch's count too, whether or not it runs: nothing checks sizes in there.
    """
    guards: dict[Size, Guard] = {}
    for node in graph.nodes:
        for margin in node.op.conditions(*(operand.type for operand in node.operands)):
            need = f"sizes that suit {node.op.name} in {str(node.origin) or 'the model'}"
            stated = node.op.requirement if isinstance(node.op, RequireSize) else need
            guards.setdefault(margin, Guard(margin, stated))
        for guard in (guard for region in node.op.regions for guard in all_guards_of(region)):
            guards.setdefault(guard.margin, guard)
    return list(guards.values())


@dataclass(slots=True)
class BoundCall:
    arrays: list[Array]
    sizes: Sizes
    from_torch: bool


class Signature:
    def __init__(
        self,
        parameters: Parameters,
        tensors: Mapping[str, TensorType],
        fixed: Mapping[str, Any],
        guards: Sequence[Guard],
        written: Sequence[str] = (),
    ) -> None:
        """`tensors` are in the order of the graph's inputs; `fixed` are the other arguments.

        The model writes to the tensors named in `written`, and the graph to copies of them.
        """
        self.parameters, self.tensors, self.fixed, self.guards = parameters, tensors, fixed, guards
        self.written = written
        self._names = {*tensors, *fixed}
        self.sizes_for = lru_cache(256)(self._solve)

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, (self.parameters, self.tensors, self.fixed, self.guards, self.written)

    def with_guards(self, guards: Iterable[Guard]) -> Signature:
        """The same inputs under other guards, less those that always hold."""
        kept = [guard for guard in guards if not at_most(0, guard.margin)]
        return Signature(self.parameters, self.tensors, self.fixed, kept, self.written)

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], adopt: Adopter = to_numpy
    ) -> BoundCall:
        leaves = self.parameters.leaves(args, kwargs)
        if leaves.keys() != self._names:
            raise self._misnamed(leaves)
        for name, value in self.fixed.items():
            if not is_same_value(leaves[name], value):
                problem = f"input {name!r} was compiled as {value!r}, and cannot change"
                raise InputError(problem, fix="compile again with the new value")
        arrays = [
            as_array(name, leaves[name], it.dtype, adopt) for name, it in self.tensors.items()
        ]
        sizes = self.sizes_for(tuple([array.shape for array in arrays]))
        if self.written:
            self._refuse_aliases(dict(zip(self.tensors, arrays, strict=True)))
        return BoundCall(arrays, sizes, any(map(is_torch, leaves.values())))

    def _refuse_aliases(self, arrays: Mapping[str, Array]) -> None:
        for name, other in product(self.written, arrays):
            if other != name and share_memory(arrays[name], arrays[other]):
                problem = f"the model writes to input {name!r}, which shares memory with {other!r}"
                raise InputError(problem, fix="pass a copy as one of them")

    def _misnamed(self, leaves: Mapping[str, Any]) -> InputError:
        missing = [name for name in (*self.tensors, *self.fixed) if name not in leaves]
        unknown = [name for name in leaves if name not in self._names]
        for name in missing:
            if any(path.startswith(f"{name}[") for path in unknown):
                return InputError(f"input {name!r} is a list or a dict", fix=PASS_A_TENSOR)
        problems = []
        for name in unknown[:_NAMES_SHOWN]:
            close = difflib.get_close_matches(name, missing, 1)
            problems.append(
                f"unknown input {name!r}" + "".join(f" (did you mean {it!r}?)" for it in close)
            )
        problems += [f"missing input {name!r}" for name in missing]
        takes = ", ".join([*self.tensors, *self.fixed]) or "no inputs"
        return InputError(", ".join(problems), fix=f"the program was compiled for {takes}")

    @cached_property
    def _solving_order(self) -> list[tuple[int, list[Symbol]]]:
        """Each axis by its number among all, the plainest first, and the symbols that it finds."""
        sizes = [size for type_ in self.tensors.values() for size in type_.shape]
        ranks = [(as_symbol(size) is None, len(symbols_in(size))) for size in sizes]
        order, seen = [], set[Symbol]()
        for at in sorted(range(len(sizes)), key=ranks.__getitem__):
            order.append((at, [*symbols_in(sizes[at]) - seen]))
            seen |= symbols_in(sizes[at])
        return order

    def _solve(self, shapes: InputShapes) -> Sizes:
        axes = []
        for (name, type_), shape in zip(self.tensors.items(), shapes, strict=True):
            if len(shape) != type_.rank:
                problem = f"input {name!r} has shape {list(shape)}"
                raise InputError(problem, fix=f"the program takes {type_.rank} axes there")
            axes += [
                _Axis(name, at, *pair)
                for at, pair in enumerate(zip(type_.shape, shape, strict=True))
            ]

        known: dict[Symbol, int] = {}
        source: dict[Symbol, _Axis] = {}
        for number, unknowns in self._solving_order:
            axis = axes[number]
            for unknown in unknowns:
                known[unknown], source[unknown] = axis.solve(unknown, known), axis
            if (expected := evaluate(axis.size, known)) != axis.actual:
                others = [str(source[it]) for it in symbols_in(axis.size) if source[it] is not axis]
                reason = f", because {' and '.join(others)}" if others else ""
                raise InputError(str(axis), fix=f"the program takes {expected} there{reason}")
        for guard in self.guards:
            if evaluate(guard.margin, known) < 0:
                given = " and ".join(sorted(str(source[it]) for it in symbols_in(guard.margin)))
                raise InputError(given, fix=f"the model needs {guard.requirement}")
        return tuple(known.items())


@dataclass(slots=True)
class _Axis:
    tensor: str
    number: int
    size: Size
    actual: int

    def solve(self, unknown: Symbol, known: Mapping[Symbol, int]) -> int:
        """The value of the one unknown in this size, in which the size is linear."""
        base, stride = 0, 1
        if as_symbol(self.size) is None:  # algebra is slow, and each token brings new sizes
            base = evaluate(self.size, {**known, unknown: 0})
            stride = evaluate(stride_along(self.size, unknown) or 1, known)
        value = (self.actual - base) // stride
        high = None if unknown.high is None else evaluate(unknown.high, {})
        if value < unknown.low or (high is not None and value > high):
            least = base + stride * unknown.low
            allowed = f"{least} or more" if high is None else f"{least} to {base + stride * high}"
            raise InputError(str(self), fix=f"the program takes {allowed} there")
        return value

    def __str__(self) -> str:
        return f"input {self.tensor!r} has size {self.actual} on axis {self.number}"
