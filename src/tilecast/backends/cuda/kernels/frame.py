"""What every kernel has: its parameters, its place in the grid, and indices that are symbols.

A kernel takes pointers to its operands, its results and its part of the call's report, then its
sizes and any counters. Three constants follow: the sides of its tile, and the type of its indices.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from tilecast.backends.cuda.kernels.code import COLUMN_AXIS, ROW_AXIS, Block, Code
from tilecast.backends.elements import size_parameters
from tilecast.ir.dtypes import BOOL, I32, I64
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import (
    Atom,
    Shape,
    Size,
    Symbol,
    at_most,
    ceildiv,
    from_atom,
    product,
    symbols_in,
    terms_of,
    unflatten,
)

REPORT = "report"
INDEX = I32  # stands for the constant of that name, which is int64 for large tensors
# Their bound also tells them from any size that a user has named alike.
SIDES = Symbol("ROWS", 1, 2**16), Symbol("COLUMNS", 1, 2**16)
ROWS, COLUMNS = map(from_atom, SIDES)

# From the sizes, the counters of each launch of one step.
Launches: TypeAlias = Callable[[Mapping[Symbol, int]], Sequence[tuple[int, ...]]]


@dataclass(frozen=True)
class Lanes:
    """Which elements of a tile are at work."""

    bounds: tuple[Block, ...] = ()  # each keeps one axis of the tile inside its extent
    conditions: tuple[Block, ...] = ()

    def __and__(self, other: Lanes) -> Lanes:
        return Lanes(self.bounds + other.bounds, self.conditions + other.conditions)

    def where(self, condition: Block) -> Lanes:
        return self & Lanes(conditions=(condition,))

    def guarding(self, axes: frozenset[int]) -> tuple[Block, ...]:
        """What must hold for a value that varies along `axes`. A tile is never empty."""
        axes = axes.union(*(condition.axes for condition in self.conditions))
        return (*(bound for bound in self.bounds if bound.axes & axes), *self.conditions)


ALL = Lanes()


class Frame(Code):
    def __init__(self, body: Graph, growing: Collection[Symbol]) -> None:
        """Sizes in `growing` are read from memory, so that one recording serves many values."""
        super().__init__()
        self.body = body
        self.operands = {value: f"in{at}" for at, value in enumerate(body.inputs)}
        self.results = {value: f"out{at}" for at, value in enumerate(body.outputs)}
        self.sizes = {size: f"size{at}" for at, size in enumerate(size_parameters(body))}
        self.growing = frozenset(self.sizes).intersection(growing)
        self.programs: Size = 1
        self.counters: tuple[str, ...] = ()
        self.launches: Launches = lambda sizes: [()]
        self.largest_literal = 0
        self._symbols = {side: Block(side.name, INDEX) for side in SIDES}
        for size, name in self.sizes.items():
            self._symbols[size] = self.as_index(
                f"tl.load({name})" if size in self.growing else name
            )

    @property
    def parameters(self) -> list[str]:
        tensors = *self.operands.values(), *self.results.values()
        return [*tensors, REPORT, *self.sizes.values(), *self.counters]

    def launched_for_each(self, launches: Launches, *counters: str) -> list[Block]:
        """Make a step of several launches, which `counters` tell apart. Gives their values."""
        self.launches, self.counters = launches, counters
        return [*map(self.as_index, counters)]

    def grid(self, *extents: Size) -> Shape:
        """This program's index in a grid, which is launched flat: only one axis may be long."""
        self.programs = product(extents)
        own = self.as_index("tl.program_id(0)")
        if not self.growing.isdisjoint(symbols_in(self.programs)):
            with self.nested(f"if {own} >= {self.size(self.programs)}:"):
                self.emit("return")
        index: list[Size] = []
        for extent in extents[:0:-1]:
            if extent == 1:
                index.append(0)
                continue
            divisor = self.size(extent)
            index.append(self.name_index(self.let(INDEX, "{} % {}", own, divisor), extent))
            own = self.let(INDEX, "{} // {}", own, divisor)
        return self.name_index(own, extents[0]), *reversed(index)

    def tile(self, shape: Shape) -> tuple[Shape, Lanes]:
        """This program's tile of a tensor, whose last axis is the columns."""
        *outer, width = shape or (1,)
        down, across = self.grid(ceildiv(product(outer), ROWS), ceildiv(width, COLUMNS))
        row, rows = self.rows(down, tuple(outer))
        column, columns = self.span(COLUMN_AXIS, self.size(across * COLUMNS), width)
        return (*row, column)[: len(shape)], rows & columns

    def rows(self, number: Size, shape: Shape) -> tuple[Shape, Lanes]:
        """The indices of one tile's rows, out of every index of `shape`."""
        position, lanes = self.span(ROW_AXIS, self.size(number * ROWS), product(shape))
        return unflatten(position, shape), lanes

    def span(
        self, axis: int, start: object, extent: Size, length: object = None
    ) -> tuple[Size, Lanes]:
        """Consecutive indices along an axis of the tile, by default as many as its side."""
        steps = f"tl.arange(0, {length or SIDES[axis]})" + ("[:, None]", "[None, :]")[axis]
        index = self.let(INDEX, "{} + " + steps, self.as_index(start), axes=frozenset({axis}))
        inside = self.let(BOOL, "{} < {}", index, self.size(extent))
        return self.name_index(index, extent), Lanes((inside,))

    @contextmanager
    def sweep(self, axis: int, extent: Size, at_once: bool = False) -> Iterator[tuple[Size, Lanes]]:
        """Loop in tiles over an extent, unless the tile is known to hold it `at_once`."""
        if at_once:
            yield self.span(axis, 0, extent)
            return
        with self.loop(0, self.size(extent), SIDES[axis]) as start:
            yield self.span(axis, start, extent)

    @contextmanager
    def walk(self, shape: Shape) -> Iterator[Shape]:
        """Loop over every index of `shape`, one at a time."""
        with self.loop(0, self.size(product(shape))) as counter:
            yield unflatten(self.name_index(self.as_index(counter), product(shape)), shape)

    def as_index(self, number: object) -> Block:
        return self.let(INDEX, "tl.cast({}, INDEX)", number)

    def name_index(self, value: Block, extent: Size) -> Size:
        """A symbol for a value that is below `extent` in every lane at work."""
        name = Symbol(f"index {value}", 0, extent - 1)
        self._symbols[name] = value
        return from_atom(name)

    def all_of(self, conditions: tuple[Block, ...]) -> Block:
        first, *others = dict.fromkeys(conditions)
        for other in others:
            first = self.let(BOOL, "{} & {}", first, other)
        return first

    def size(self, size: Size, is_data: bool = False) -> Block:
        """The value of a size or an index. As data, it is computed in 64 bits."""
        dtype = I64 if is_data else INDEX
        terms = []
        for atoms, factor in terms_of(size):
            if not is_data:
                self.largest_literal = max(self.largest_literal, abs(factor))
            term = self.constant(factor, I64) if is_data else Block(str(factor), dtype)
            for part in sorted((self._atom(atom, is_data) for atom in atoms), key=_breadth):
                term = part if term.text == "1" else self.let(dtype, "{} * {}", term, part)
            terms.append(term)
        total, *others = sorted(terms, key=_breadth)
        for term in others:
            total = self.let(dtype, "{} + {}", total, term)
        return total

    def _atom(self, atom: Atom, is_data: bool) -> Block:
        if isinstance(atom, Symbol):
            value = self._symbols[atom]
            return self.let(I64, "tl.cast({}, tl.int64)", value) if is_data else value
        left, right = self.size(atom.left, is_data), self.size(atom.right, is_data)
        if atom.function != "floordiv":
            return self.let(left.dtype, f"tl.{atom.function}imum({{}}, {{}})", left, right)
        if not at_most(1, atom.right):  # divisors are sizes, and zero only where a tensor is empty
            right = self.let(left.dtype, "tl.maximum({}, 1)", right)
        if at_most(0, atom.left):
            return self.let(left.dtype, "{} // {}", left, right)
        # Triton's compiler takes a dividend to be non-negative. Below zero, x // n is ~(~x // n).
        flip = self.let(left.dtype, "tl.where({} < 0, -1, 0)", left)
        return self.let(left.dtype, "(({0} ^ {1}) // {2}) ^ {1}", left, flip, right)


def _breadth(block: Block) -> tuple[int, list[int]]:
    """Scalars are combined first, then rows, and only last the whole tile."""
    return len(block.axes), sorted(block.axes)
