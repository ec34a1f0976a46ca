"""An op is a function of cells. What calling it does is up to its operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from tilecast.errors import InputError, OptionError
from tilecast.ir.arithmetic import Arithmetic
from tilecast.ir.dtypes import Array
from tilecast.runtime.signature import DEEPEST_NESTING
from tilecast.runtime.tensors import is_tensor

VOCABULARY: dict[str, Operation] = {}
HOLE = "operand"  # in a template, where all else is a tuple

_SPELT_AS = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "bitwise_not"}
_PLAIN = frozenset({int, bool, str, type(None)})
_MAKE_AN_OPERAND = "make it with `tc.tensor`, or with a graph's `input` or `weight`"


class Operand(Arithmetic):
    """What ops take: an eager tensor, a node of a graph, or a cell."""

    __slots__ = ()
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to us

    @classmethod
    def _apply(cls, call: Call, operands: Sequence[Any]) -> Any:
        raise NotImplementedError

    def _sibling(self, weight: Stored) -> Self:
        """A graph's weight as an operand that can be used together with this one."""
        raise NotImplementedError

    @classmethod
    def combine(cls, function: str, *operands: Any) -> Any:
        return VOCABULARY[_SPELT_AS.get(function, function)](*operands)

    def __eq__(self, other: Any) -> Any:
        return self.equals(other) if isinstance(other, Operand | Real) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return self.differs(other) if isinstance(other, Operand | Real) else NotImplemented

    __hash__ = object.__hash__

    def __matmul__(self, other: Any) -> Self:
        return self.combine("matmul", self, other)

    def __pow__(self, other: Any) -> Self:
        return self.combine("power", self, other)

    def __rpow__(self, other: Any) -> Self:
        return self.combine("power", other, self)

    def __floordiv__(self, other: Any) -> Self:
        return self.combine("floor_divide", self, other)

    def __mod__(self, other: Any) -> Self:
        return self.combine("remainder", self, other)

    def __getitem__(self, key: Any) -> Self:
        return self.combine("index", self, key)

    def __iter__(self) -> Iterator[Self]:
        raise InputError("a tensor cannot be unpacked or looped over", fix="use `tc.ops.split`")

    def __bool__(self) -> bool:
        raise InputError("a tensor has no truth value", fix="use `tc.ops.where`")


class Stored:
    """A graph's weight. Nesting the graph gives it a longer name, but it stays this object."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.copies: dict[Hashable, Any] = {}  # as eager tensors, by mesh


class Operation:
    """Call it on eager tensors to run it, or on the nodes of a graph to add it."""

    def __init__(
        self,
        function: Callable[..., Any],
        results: Callable[..., int | None] = lambda *_, **__: None,
    ) -> None:
        """`results` tells from the arguments how long a tuple the function gives, if any."""
        functools.update_wrapper(self, function)
        self.function, self.results = function, results
        self.name: str = getattr(function, "__name__", type(function).__name__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        operands: list[Operand] = []
        positional = tuple([template_of(it, operands) for it in args])
        call = Call(self, positional, template_of(kwargs, operands) if kwargs else None)
        if not operands:
            raise InputError("no operand is a tensor", at=self.name, fix=_MAKE_AN_OPERAND)
        family = type(operands[0])
        for operand in operands:
            if type(operand) is not family:
                problem = f"{operands[0]!r} and {operand!r} cannot be used together"
                fix = "keep graphs and eager tensors apart, and pass a fused function all it reads"
                raise InputError(problem, at=self.name, fix=fix)
        return family._apply(call, operands)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


class Call(NamedTuple):
    """An op and its arguments, with holes for the operands. Equal calls compute alike."""

    operation: Operation
    args: tuple[Hashable, ...]
    kwargs: Hashable

    def on(self, operands: Sequence[Any], function: Callable[..., Any] | None = None) -> Any:
        """What the op's function, or another, gives for these operands."""
        remaining = iter(operands)
        args = [filled(it, remaining) for it in self.args]
        kwargs = filled(self.kwargs, remaining) if self.kwargs else {}
        return (function or self.operation.function)(*args, **kwargs)


def fuse(function: Callable[..., Any], results: int | None = None) -> Operation:
    """A function of several ops as one op: on eager tensors it runs as one program.

    The function runs once for each set of types and plain arguments, and sees the `shape` and the
    `dtype` of its operands. If it returns a tuple and is used in a graph whose inputs have no
    types, `results` must give the length.
    """
    if not callable(function):
        raise InputError(f"cannot fuse {type(function).__name__}", fix="pass a function")
    if results is not None and (not isinstance(results, int) or results < 0):
        raise OptionError(f"results is {results!r}", fix="give the length of the tuple, or None")
    return Operation(function, lambda *_, **__: results)


def template_of(item: Any, operands: list[Any], depth: int = DEEPEST_NESTING) -> Hashable:
    """A key for all in `item` but its operands, which are added to the list.

    Python holds 1, 1.0 and True equal, and 0.0 and -0.0, but ops do not.
    """
    if isinstance(item, Operand):
        operands.append(item)
        return HOLE
    kind: Any = type(item)
    if kind in _PLAIN:
        return kind, item
    if kind is float:
        return float, item.hex()
    if depth == 0:
        raise InputError(f"an argument is nested over {DEEPEST_NESTING} deep")
    if isinstance(item, tuple | list):
        parts = tuple([template_of(it, operands, depth - 1) for it in item])
        return (list if kind is list else tuple), parts
    if kind is dict:
        return dict, template_of([*item.items()], operands, depth - 1)
    if kind is slice:
        return slice, template_of((item.start, item.stop, item.step), operands, depth - 1)
    if isinstance(item, np.generic):
        return template_of(item.item(), operands, depth - 1)
    if is_tensor(item) or not isinstance(item, Hashable):
        raise InputError(f"an op cannot take {kind.__name__}", fix=_MAKE_AN_OPERAND)
    return object, item


def filled(template: Any, operands: Iterator[Any]) -> Any:
    """What `template_of` took apart, with other operands."""
    if template is HOLE:
        return next(operands)
    kind, content = template
    if kind is tuple or kind is list:
        return kind(filled(it, operands) for it in content)
    if kind is dict:
        return dict(filled(content, operands))
    if kind is slice:
        return slice(*filled(content, operands))
    return float.fromhex(content) if kind is float else content
