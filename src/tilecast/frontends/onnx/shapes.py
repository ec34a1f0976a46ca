"""Reads sizes out of tensors, and settles which sizes must be equal."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilecast.errors import ShapeError, UnsupportedError
from tilecast.frontends.onnx.constants import Constants
from tilecast.frontends.onnx.elements import Element, Ratio, Unknown
from tilecast.frontends.onnx.folding import Folder
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Value, require
from tilecast.ir.ops.found_sizes import found_size
from tilecast.ir.sizes import (
    Nonlinear,
    Shape,
    Size,
    Symbol,
    as_symbol,
    at_most,
    from_atom,
    magnitude,
    minimum,
    substitute,
    symbol,
    symbols_in,
    terms_of,
)
from tilecast.library.movement import flatten
from tilecast.runtime.signature import Guard

_LARGEST_EXACT_FLOAT = 2**24


class ShapeSolver:
    """What it learns of the inputs' symbols is in `ties`, with which the import starts again."""

    def __init__(self, constants: Constants, symbols: Sequence[Symbol]) -> None:
        self.ties: dict[Symbol, Size] = {}
        self.guards: list[Guard] = []
        self.effects: list[Value] = []
        self._ages = {own.name: age for age, own in enumerate(symbols)}
        self._folder = Folder(constants, self._assume_exact)
        self._found: dict[tuple[Unknown, int], Size] = {}

    @property
    def demands(self) -> int:
        """How many conditions on sizes there are so far."""
        return len(self.ties) + len(self.guards) + len(self.effects)

    def known(self, x: Value) -> Array | None:
        """The tensor's value, if it is small and the same at every call."""
        array = self._folder.elements(x)
        return None if array is None or array.dtype == object else array

    def fixed(self, x: Value, what: str) -> list[Any]:
        """The elements of an operand that has to be a constant."""
        if (array := self.known(x)) is None:
            problem = f"{what} must be a constant, and not come from the inputs"
            raise UnsupportedError(problem, fix="bind that input with weights=")
        return array.ravel().tolist()

    def formulas(self, x: Value) -> list[Size | None]:
        """Each element as a size, or as None if it comes from data or is not whole."""
        return [*map(_as_size, self._elements(x))]

    def sizes(self, x: Value, least: int = 0) -> list[Size]:
        """Each element as a size. The call fails if one that comes from data is below `least`."""
        sizes = []
        for at, element in enumerate(self._elements(x)):
            size = _as_size(element)
            unknown = element if isinstance(element, Unknown) else Unknown(x, at)
            sizes.append(self._find(unknown, least) if size is None else size)
        return sizes

    def size(self, x: Value, least: int = 0) -> Size:
        require(x.type.elements == 1, f"{x.type} is not one number")
        return self.sizes(x, least)[0]

    def demand(self, margin: Size, requirement: str) -> None:
        """A call fails if the margin is negative."""
        if at_most(0, margin):
            return
        require(not isinstance(margin, int), f"the model needs {requirement}")
        if self._is_from_inputs(margin):
            self.guards.append(Guard(margin, requirement))
        else:
            self.effects.append(ops.RequireSize(margin, requirement)())

    def unify(self, a: Size, b: Size) -> Size:
        """The two must be equal at every call. Gives the plainer spelling."""
        if a == b:
            return a
        if isinstance(a - b, int):
            raise ShapeError(f"the sizes {a} and {b} must be equal")
        plain, other = sorted((a, b), key=self._intricacy)
        if not self._tie(substitute(plain, self.ties), substitute(other, self.ties)):
            self.demand(minimum(a - b, b - a), f"{a} to equal {b}")
        return plain

    def conformed(self, x: Value, shape: Sequence[Size]) -> Value:
        """x with its sizes written as in `shape`."""
        require(x.rank == len(shape), f"{x.type} does not have the shape {list(shape)}")
        for own, size in zip(x.shape, shape, strict=True):
            self.unify(size, own)
        return ops.reshape(x, shape)

    def broadcast_shape(self, *shapes: Sequence[Size]) -> Shape:
        """Only a size that is always 1 is broadcast: symbols that meet must be equal."""
        result: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                if size != 1:
                    result[axis] = size if result[axis] == 1 else self.unify(result[axis], size)
        return tuple(result)

    def aligned(self, *operands: Value) -> list[Value]:
        """Operands that broadcast, with their sizes spelled one way."""
        shape = self.broadcast_shape(*(operand.shape for operand in operands))
        return [self.fitted(operand, shape) for operand in operands]

    def fitted(self, x: Value, shape: Sequence[Size]) -> Value:
        """x, spelled so that it broadcasts to the shape."""
        require(x.rank <= len(shape), f"{x.type} does not broadcast to {list(shape)}")
        pairs = zip(x.shape, shape[len(shape) - x.rank :], strict=True)
        return self.conformed(x, [1 if own == 1 else size for own, size in pairs])

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        before = dict(self.ties), len(self.guards), len(self.effects), dict(self._found)
        try:
            yield
        except (ShapeError, UnsupportedError):
            self.ties, guards, effects, self._found = before
            del self.guards[guards:], self.effects[effects:]
            raise

    def _elements(self, x: Value) -> list[Element]:
        if (array := self._folder.elements(x)) is None:
            raise UnsupportedError(f"the sizes in {x.type} are too many, or vary in number")
        return array.ravel().tolist()

    def _find(self, unknown: Unknown, least: int) -> Size:
        if (unknown, least) not in self._found:
            element = ops.narrow(flatten(unknown.source), 0, unknown.position, 1)
            try:
                self._found[unknown, least] = found_size(element, least)
            except UnsupportedError as error:  # its advice is for PyTorch
                raise UnsupportedError(error.problem) from None
        return self._found[unknown, least]

    def _assume_exact(self, number: Size) -> None:
        margin = _LARGEST_EXACT_FLOAT - magnitude(number)
        self.demand(margin, f"{number} to fit a float exactly")

    def _tie(self, plain: Size, other: Size) -> bool:
        """Whether the inputs' symbols can be changed so that the two are the same."""
        if plain == other or not self._is_from_inputs(plain, other):
            return plain == other
        for a, b in (other, plain), (plain, other):
            unknown = as_symbol(a)
            if unknown and (value := _value_for(unknown, b)) is not None:
                self.ties = {own: substitute(to, {unknown: value}) for own, to in self.ties.items()}
                self.ties[unknown] = value
                return True
        return False

    def _is_from_inputs(self, *sizes: Size) -> bool:
        return all(own.name in self._ages for own in symbols_in(*sizes))

    def _intricacy(self, size: Size) -> tuple[int, ...]:
        ages = [self._ages.get(own.name, len(self._ages)) for own in symbols_in(size)]
        has_function = any(isinstance(x, Nonlinear) for atoms, _ in terms_of(size) for x in atoms)
        return not self._is_from_inputs(size), has_function, max(ages, default=-1), len(str(size))


def _as_size(element: Element) -> Size | None:
    if isinstance(element, float):
        return int(element) if element.is_integer() else None
    if isinstance(element, Ratio):
        return element.numerator if element.denominator == 1 else None
    return None if isinstance(element, Unknown) else element + 0


def _value_for(unknown: Symbol, size: Size) -> Size | None:
    """What makes the symbol equal to the size: that size, or itself within a bound."""
    if unknown not in symbols_in(size):
        return size
    match terms_of(size):  # as where a table of positions is sliced to the length
        case [((Nonlinear("min", int(high), own),), 1)] if own == from_atom(unknown):
            return symbol(unknown.name, unknown.low, high)
    return None
