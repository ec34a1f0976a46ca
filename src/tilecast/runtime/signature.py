"""What a program takes, and the check of each call against it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import BITS, INTEGERS, Array, DType, extremes
from tilecast.ir.graph import Graph, TensorType
from tilecast.ir.sizes import Size, Symbol, as_symbol, at_most, evaluate, stride_along, symbols_in
from tilecast.runtime.tensors import Adopter, is_tensor, is_torch, to_numpy

Sizes: TypeAlias = tuple[tuple[Symbol, int], ...]
Shapes: TypeAlias = tuple[tuple[int, ...], ...]

DEEPEST_NESTING = 32
_NAMES_SHOWN = 5
_CONTAINERS = tuple, list, Mapping
_PASS_A_TENSOR = "pass a torch tensor or a NumPy array"


@dataclass(frozen=True)
class Guard:
    """A condition on sizes: `margin` must not be negative."""

    margin: Size
    requirement: str


def guards_of(graph: Graph) -> list[Guard]:
    """What the graph's own ops need of the sizes, so that no kernel reaches outside a buffer."""
    guards: dict[Size, Guard] = {}
    for node in graph.nodes:
        for margin in node.op.conditions(*(operand.type for operand in node.operands)):
            need = f"sizes that suit {node.op.name} in {str(node.origin) or 'the model'}"
            guards.setdefault(margin, Guard(margin, need))
    return list(guards.values())


@dataclass(slots=True)
class Call:
    arrays: list[Array]
    sizes: Sizes
    from_torch: bool


@dataclass(frozen=True)
class Parameters:
    """The model's own parameter list."""

    positional: tuple[str, ...]
    variadic: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Each tensor and plain value by its path, as in `pair[0]`, less those at their default."""
        named = dict(zip(self.positional, args, strict=False))
        if surplus := args[len(self.positional) :]:
            if self.variadic is None:
                most = len(self.positional)
                raise InputError(
                    f"{len(args)} inputs were given, but the model takes at most {most}"
                )
            named[self.variadic] = surplus
        if kwargs and (twice := named.keys() & kwargs.keys()):
            raise InputError(f"input {min(twice)!r} was given both by position and by name")
        return {
            path: leaf
            for name, argument in (*named.items(), *kwargs.items())
            if name not in self.defaults or not _same(argument, self.defaults[name])
            for path, leaf in _flatten(name, argument, DEEPEST_NESTING)
        }


class Signature:
    def __init__(
        self,
        parameters: Parameters,
        tensors: Mapping[str, TensorType],
        fixed: Mapping[str, Any],
        guards: Sequence[Guard],
    ) -> None:
        """`tensors` are in the order of the graph's inputs; `fixed` are the other arguments."""
        self.parameters, self.tensors, self.fixed, self.guards = parameters, tensors, fixed, guards
        self._names = {*tensors, *fixed}
        self.sizes_for = lru_cache(256)(self._solve)

    def with_guards(self, guards: Iterable[Guard]) -> Signature:
        """The same inputs under other guards, less those that always hold."""
        kept = [guard for guard in guards if not at_most(0, guard.margin)]
        return Signature(self.parameters, self.tensors, self.fixed, kept)

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], adopt: Adopter = to_numpy
    ) -> Call:
        leaves = self.parameters.leaves(args, kwargs)
        if leaves.keys() != self._names:
            raise self._misnamed(leaves)
        for name, value in self.fixed.items():
            if not _same(leaves[name], value):
                problem = f"input {name!r} was compiled as {value!r}, and cannot change"
                raise InputError(problem, fix="compile again with the new value")
        arrays = [
            _as_array(name, leaves[name], it.dtype, adopt) for name, it in self.tensors.items()
        ]
        sizes = self.sizes_for(tuple([array.shape for array in arrays]))
        return Call(arrays, sizes, any(map(is_torch, leaves.values())))

    def _misnamed(self, leaves: Mapping[str, Any]) -> InputError:
        missing = [name for name in (*self.tensors, *self.fixed) if name not in leaves]
        unknown = [name for name in leaves if name not in self._names]
        for name in missing:
            if any(path.startswith(f"{name}[") for path in unknown):
                return InputError(f"input {name!r} is a list or a dict", fix=_PASS_A_TENSOR)
        problems = []
        for name in unknown[:_NAMES_SHOWN]:
            close = difflib.get_close_matches(name, missing, 1)
            problems.append(
                f"unknown input {name!r}" + "".join(f" (did you mean {it!r}?)" for it in close)
            )
        problems += [f"missing input {name!r}" for name in missing]
        takes = ", ".join([*self.tensors, *self.fixed]) or "no inputs"
        return InputError(", ".join(problems), fix=f"the program was compiled for {takes}")

    def _solve(self, shapes: Shapes) -> Sizes:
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
        for axis in sorted(
            axes, key=lambda it: (as_symbol(it.size) is None, len(symbols_in(it.size)))
        ):
            for unknown in symbols_in(axis.size) - known.keys():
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


@dataclass(frozen=True)
class _Axis:
    tensor: str
    number: int
    size: Size
    actual: int

    def solve(self, unknown: Symbol, known: Mapping[Symbol, int]) -> int:
        """The value of the one unknown in this size, in which the size is linear."""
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


def _flatten(path: str, argument: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(argument, _CONTAINERS):
        yield path, argument
        return
    if depth == 0:
        raise InputError(f"input {path.split('[')[0]!r} is nested over {DEEPEST_NESTING} deep")
    for key, item in argument.items() if isinstance(argument, Mapping) else enumerate(argument):
        yield from _flatten(f"{path}[{key!r}]", item, depth - 1)


def _same(a: Any, b: Any) -> bool:
    is_plain = isinstance(a, bool | int | float | str)
    return (a is b and not is_tensor(a)) or (is_plain and type(a) is type(b) and repr(a) == repr(b))


def _as_array(name: str, argument: Any, dtype: DType, adopt: Adopter) -> Array:
    if not is_tensor(argument) and not isinstance(argument, np.generic):
        problem = f"input {name!r} is {type(argument).__name__}"
        raise InputError(problem, fix=_PASS_A_TENSOR)
    array = adopt(argument, name)
    if array.dtype == dtype or array.dtype == dtype.newbyteorder():
        return array
    if dtype not in INTEGERS or array.dtype not in BITS:
        raise InputError(f"input {name!r} is {array.dtype.name}", fix=f"convert it to {dtype.name}")
    low, high = extremes(dtype)
    if (
        not np.can_cast(array.dtype, dtype)
        and array.size
        and not low <= int(array.min()) <= int(array.max()) <= high
    ):
        raise InputError(f"input {name!r} holds values that do not fit {dtype.name}")
    return array
