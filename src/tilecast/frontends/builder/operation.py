"""Makes ops: of a function of cells for `tc.ops`, and of a function of other ops for `tc.fuse`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NoReturn

from tilecast.errors import InputError, OptionError, UnsupportedError
from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.operands import GraphWeight, OpCall, Operand, Operation, OpFunction
from tilecast.frontends.builder.templates import MAKE_AN_OPERAND, filled, taken_apart, template_of
from tilecast.ir.sizes import Shape

_PASS_IT = "keep graphs and eager tensors apart, and pass a fused function all that it reads"


def always(results: int | None) -> Callable[..., int | None]:
    """The `results` of an operation whose arguments have no say in them."""
    return partial(_first, results)


def _first(results: int | None, /, *_: Any, **__: Any) -> int | None:
    return results


def op_of(operation: Operation) -> OpFunction:
    """The function that users call. Its operands decide whether that runs the op or records it."""

    def op(*args: Any, **kwargs: Any) -> Any:
        operands: list[Operand] = []
        positional = tuple([template_of(it, operands) for it in args])
        call = OpCall(operation, positional, template_of(kwargs, operands) if kwargs else None)
        if not operands:
            raise InputError("no operand is a tensor", at=operation.name, fix=MAKE_AN_OPERAND)
        family = type(operands[0])
        for operand in operands:
            if type(operand) is not family:
                problem = f"{operands[0]!r} and {operand!r} cannot be used together"
                raise InputError(problem, at=operation.name, fix=_PASS_IT)
        return family._apply(call, operands)

    vars(op)["_operation"] = operation
    return op


def fuse(function: Callable[..., Any], *, results: int | None = None) -> OpFunction:
    """A function of several ops as one op: on eager tensors it runs as one program.

    The function runs when the types of its operands are known, and sees their `shape` and `dtype`.
    If it returns a tuple and is used in a graph whose inputs have no types, `results` must give the
    length.
    """
    if not callable(function):
        raise InputError(f"cannot fuse {type(function).__name__}", fix="pass a function")
    if results is not None and (not isinstance(results, int) or results < 0):
        raise OptionError(f"results is {results!r}", fix="give the length of the tuple, or None")
    name = getattr(function, "__name__", type(function).__name__)
    operation = Operation(name, _Fusion(function, name), always(results))
    return wraps(function, updated=())(op_of(operation))


class _Fusion:
    """A function of operands, as one of cells."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        template, cells = taken_apart((args, kwargs))
        placeholders = {cell: Placeholder(cell) for cell in cells}
        args, kwargs = filled(template, map(placeholders.__getitem__, cells))
        template, returned = taken_apart(self._function(*args, **kwargs))
        if not all(isinstance(it, Placeholder) for it in returned):
            problem = "it returns a tensor that it did not compute"
            raise InputError(problem, at=self._name, fix=_PASS_IT)
        return filled(template, (it._cell for it in returned))

    def __reduce__(self) -> tuple[Any, ...]:
        """Where `fuse` is a decorator, the name that `pickle` would look up belongs to the op."""
        op = getattr(sys.modules.get(self._function.__module__), self._name, None)
        if getattr(op, "__wrapped__", None) is self._function:
            return _fusion_behind, (op,)
        return _Fusion, (self._function, self._name)


def _fusion_behind(op: Any) -> _Fusion:
    return _Fusion(op.__wrapped__, op.__name__)


class Placeholder(Operand):
    """A tensor inside a fused function. It has a `shape` and a `dtype`, and no values yet."""

    __slots__ = ("_cell",)

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    @property
    def shape(self) -> Shape:
        return self._cell.shape

    @property
    def dtype(self) -> str:
        return self._cell.dtype

    @classmethod
    def _apply(cls, call: OpCall, operands: Sequence[Placeholder]) -> Any:
        template, cells = taken_apart(call.on([operand._cell for operand in operands]))
        given = {it._cell: it for it in operands}  # an op that works in place returns its operand
        return filled(template, (given[cell] if cell in given else cls(cell) for cell in cells))

    def _sibling(self, weight: GraphWeight) -> NoReturn:
        fix = "call it outside, or give it inputs in place of its weights"
        raise UnsupportedError("a fused function cannot call a graph that has weights", fix=fix)

    def __repr__(self) -> str:
        return f"<operand of a fused function: {self._cell.kind}>"
