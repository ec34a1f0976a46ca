"""What ops take, and how Python's operators spell ops."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

import numpy as np

from tilecast.errors import InputError
from tilecast.frontends.builder.templates import Leaf, filled
from tilecast.ir.dtypes import Array
from tilecast.runtime.tensors import is_tensor

OpFunction: TypeAlias = Callable[..., Any]  # as users call it

VOCABULARY: dict[str, OpFunction] = {}  # importing the `vocabulary` package fills it


@dataclass(frozen=True, eq=False)
class Operation:
    """What is behind an op."""

    name: str
    on_cells: Callable[..., Any]
    results: Callable[..., int | None]  # from the arguments: the length of the tuple, if it is one

    def __reduce__(self) -> tuple[Any, ...]:
        """One of the vocabulary is pickled by its name."""
        op = VOCABULARY.get(self.name)
        if getattr(op, "_operation", None) is self:
            return getattr, (op, "_operation")
        return Operation, (self.name, self.on_cells, self.results)


class OpCall(NamedTuple):
    """An op and its arguments, with holes for the operands. Equal calls compute alike."""

    operation: Operation
    args: tuple[Hashable, ...]
    kwargs: Hashable

    def on(self, cells: Sequence[Any]) -> Any:
        """Build the op, with a cell for each operand."""
        return self._passed_to(self.operation.on_cells, cells)

    def count_results(self, operands: Sequence[Operand]) -> int | None:
        """For operands that have no types yet. None stands for one result that is in no tuple."""
        return self._passed_to(self.operation.results, operands)

    def _passed_to(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        remaining = iter(operands)
        args = [filled(it, remaining) for it in self.args]
        return function(*args, **(filled(self.kwargs, remaining) if self.kwargs else {}))


@dataclass(eq=False)
class GraphWeight:
    """A graph's weight. Nesting the graph gives it a longer name, but it stays this object."""

    array: Array
    copies: dict[Hashable, Any] = field(default_factory=dict)  # eager tensors, by device and mesh


def _operator(name: str) -> OpFunction:
    return lambda *operands: VOCABULARY[name](*operands)


def _both_ways(name: str) -> tuple[OpFunction, OpFunction]:
    return _operator(name), lambda right, left: VOCABULARY[name](left, right)


def _equality(name: str) -> OpFunction:
    def compare(left: Operand, right: object) -> Any:
        # An array goes on to be refused. Left to Python, it would just be unequal.
        is_numeric = isinstance(right, Operand | Real | np.generic) or is_tensor(right)
        return VOCABULARY[name](left, right) if is_numeric else NotImplemented

    return compare


class Operand(Leaf):
    """An eager tensor, a node of a graph, or an argument of a fused function."""

    __slots__ = ()
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to us

    @classmethod
    def _apply(cls, call: OpCall, operands: Sequence[Any]) -> Any:
        """Run the op, or record it. All the operands are of this class."""
        raise NotImplementedError

    def _sibling(self, weight: GraphWeight) -> Self:
        """A graph's weight as an operand that can be used together with this one."""
        raise NotImplementedError

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __pos__, __neg__ = _operator("copy"), _operator("negative")
    __abs__, __invert__ = _operator("abs"), _operator("bitwise_not")
    __getitem__ = _operator("index")
    __hash__ = object.__hash__

    def __setitem__(self, key: object, values: object) -> NoReturn:
        fix = "write the whole with `tc.ops.assign`, and choose elements with `tc.ops.where`"
        raise InputError("a part of a tensor cannot be assigned to", fix=fix)

    def __iter__(self) -> Iterator[Self]:
        raise InputError("a tensor cannot be unpacked or looped over", fix="use `tc.ops.split`")

    def __bool__(self) -> bool:
        raise InputError("a tensor has no truth value", fix="use `tc.ops.where`")
