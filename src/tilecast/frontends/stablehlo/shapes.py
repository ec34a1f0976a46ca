"""Dynamic shapes. StableHLO computes them as tensors, and the IR needs them as sizes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilecast.errors import ShapeError, UnsupportedError
from tilecast.frontends.size_functions import ON_SIZES
from tilecast.ir import ops
from tilecast.ir.dtypes import BITS, BOOL, Array
from tilecast.ir.graph import Value, ancestors
from tilecast.ir.sizes import (
    Size,
    Symbol,
    as_symbol,
    exact_quotient,
    maximum,
    minimum,
    stride_along,
    substitute,
    symbols_in,
)
from tilecast.runtime.signature import Guard

LARGEST_SIZE = 2**31 - 1  # a module holds its sizes as int32
_MOST_ELEMENTS = 256  # of a tensor that takes part in a shape


class Tie(Exception):
    """A symbol has turned out to equal another size, so the import must start again."""

    def __init__(self, unknown: Symbol, size: Size) -> None:
        self.values = {unknown: size}


class ShapeSolver:
    def __init__(self, constants: Mapping[str, Array], scalars: Mapping[Value, Size]) -> None:
        self.guards: list[Guard] = []
        self.used_as_sizes: dict[Value, Size] = {}
        # The symbols that only an argument's value gives, and no input's shape.
        self.from_values = {it for it in symbols_in(*scalars.values()) if it.high is None}
        self._constants, self._scalars = constants, scalars
        self._known: dict[Value, Array | None] = {}

    def unify(self, size: Size, other: Size) -> None:
        """The two must be equal at every call."""
        if size == other:
            return
        if isinstance(size - other, int):
            raise ShapeError(f"the sizes {size} and {other} must be equal")
        for read in sorted(self.from_values & symbols_in(size - other), key=str):
            rest = substitute(size - other, {read: 0})
            stride = stride_along(size - other, read)
            if isinstance(stride, int) and (value := exact_quotient(rest, abs(stride))) is not None:
                raise Tie(read, value if stride < 0 else -value)
        for a, b in ((other, size), (size, other)):
            is_from_shapes = self.from_values.isdisjoint(symbols_in(a, b))
            if (unknown := as_symbol(a)) and unknown not in symbols_in(b) and is_from_shapes:
                raise Tie(unknown, b)
        self.guards.append(Guard(minimum(size - other, other - size), f"{size} to equal {other}"))

    def conformed(self, x: Value, shape: Sequence[Size | None]) -> Value:
        """x with its sizes written as in `shape`, except where that has None."""
        sizes = [own if size is None else size for own, size in zip(x.shape, shape, strict=True)]
        for size, own in zip(sizes, x.shape, strict=True):
            self.unify(size, own)
        return ops.reshape(x, sizes)

    def demand(self, condition: Value, requirement: str) -> None:
        if condition.op == ops.Elementwise("equal"):
            self.unify(*map(self.sizes, condition.operands))
        else:
            self.guards.append(Guard(self.sizes(condition) - 1, requirement))

    def sizes(self, x: Value) -> Any:
        """The elements as sizes, in nested lists. True is 1."""
        for node in ancestors([x]):
            for result in (it for it in node.results if it not in self._known):
                self._known[result] = self._compute(result)
        if (elements := self._known[x]) is None:
            fix = "compute it from the shapes of the inputs, or from a scalar argument"
            raise UnsupportedError("a size depends on the values of a tensor", fix=fix)
        return elements.tolist()

    def _compute(self, value: Value) -> Array | None:
        op, count = value.op, value.type.elements
        shape: Any = value.shape
        operands: list[Any] = [self._known[operand] for operand in value.operands]
        is_small = isinstance(count, int) and count <= _MOST_ELEMENTS
        if not is_small or value.dtype not in BITS or any(it is None for it in operands):
            return None
        match op:
            case ops.Constant():
                elements: object = int(op.value)
            case ops.Input() if value in self._scalars:
                elements = self.used_as_sizes[value] = self._scalars[value]
            case ops.Weight() if op.label in self._constants:
                elements = self._constants[op.label].astype(int).tolist()
            case ops.Iota():
                elements = np.reshape([op.at(index) for index in np.ndindex(shape)], shape)
            case ops.View() | ops.Concat():
                elements = op.reference(*operands)
            case ops.Cast() if op.dtype != BOOL:
                (elements,) = operands
            case ops.Elementwise("and" | "or") if value.dtype == BOOL:
                elements = np.frompyfunc(minimum if op.name == "and" else maximum, 2, 1)(*operands)
            case _ if op.name in ON_SIZES:
                elements = np.frompyfunc(partial(_on_sizes, op.name), len(operands), 1)(*operands)
            case _:
                return None
        return np.array(elements, object)


def _on_sizes(function: str, *operands: Size) -> Size:
    if (size := ON_SIZES[function](*operands)) is None:
        raise UnsupportedError(f"a size is divided by {operands[-1]}, which may not be positive")
    return size
