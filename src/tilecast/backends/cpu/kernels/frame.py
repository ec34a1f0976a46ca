"""What every kernel has: its arguments, its tasks, and loops whose counters are size symbols."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.backends.cpu.targets import Target
from tilecast.backends.elements import size_parameters
from tilecast.ir.dtypes import F32, I64, U8, Number
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import (
    Atom,
    Expr,
    Shape,
    Size,
    Symbol,
    at_most,
    ceildiv,
    exact_quotient,
    from_atom,
    stride_along,
    symbols_in,
    terms_of,
)


@dataclass(frozen=True)
class Lanes:
    """How a statement is vectorised: lane i is at `along` + i, and is idle outside `mask`."""

    along: Symbol | None = None
    count: int = 1
    mask: Vec | None = None
    scattered: frozenset[Symbol] = frozenset()  # indices from data, which differ between lanes

    def vary(self, *sizes: Size) -> bool:
        return not symbols_in(*sizes).isdisjoint({self.along, *self.scattered})

    def stride(self, size: Size) -> Size | None:
        """How far `size` moves from each lane to the next, or None if that is irregular."""
        if not self.scattered.isdisjoint(symbols_in(size)):
            return None
        return 0 if self.along is None else stride_along(size, self.along)

    def narrowed(self, condition: Vec) -> Lanes:
        if condition.lanes == 1:
            return self
        return replace(self, mask=self.mask & condition if self.mask else condition)

    def fill(self, value: Vec, idle: Number) -> Vec:
        """`value` in the working lanes, and `idle` in the others."""
        value = value.spread(self.count)
        return select(self.mask, value, idle) if self.mask else value


SCALAR = Lanes()


class Frame(Code):
    """A kernel's function, following the contract in `abi`."""

    def __init__(self, target: Target, body: Graph) -> None:
        super().__init__(target, "kernel", 4)
        table, slots, self._task, self._worker = self.parameters
        self.table = Ptr.at(table, I64)
        places = (self.table + Ptr.at(slots, I64)[slot] for slot in itertools.count())
        words = (place.load() for place in places)
        self.operands = {value: Ptr.at(next(words), value.dtype) for value in body.inputs}
        self.results = {value: Ptr.at(next(words), value.dtype) for value in body.outputs}
        self.size_slots = {unknown: next(places) for unknown in size_parameters(body)}
        self._symbols = {unknown: place.load() for unknown, place in self.size_slots.items()}
        self.scratch_bytes: Size = 0  # for each worker

    def scratch(self, *counts: Size) -> list[Ptr]:
        """This worker's own float32 buffers, of so many elements each. Ask once."""
        lines = [ceildiv(count * F32.itemsize, abi.CACHE_LINE) for count in counts]
        self.scratch_bytes = sum(lines) * abi.CACHE_LINE
        mine = Ptr.at(self.table[abi.SCRATCH] + self._worker * self.table[abi.SCRATCH_BYTES], U8)
        starts = (sum(lines[:part]) * abi.CACHE_LINE for part in range(len(counts)))
        return [(mine + self.size(start)).viewed_as(F32) for start in starts]

    @contextmanager
    def tasks(self, *grid: Size | Vec) -> Iterator[list[Vec]]:
        """The kernel's body, run for each point of `grid`. A worker tends to get neighbours."""
        extents = [extent if isinstance(extent, Vec) else self.size(extent) for extent in grid]
        with self.when(self._task >= 0):
            yield _split(self._task, extents)
        self.give(math.prod(extents, start=self.constant(1)))

    def name_index(self, value: Vec, extent: Size) -> Expr:
        """A symbol for a value known to be below `extent`, to do index arithmetic with."""
        name = Symbol(f"index {len(self._symbols)}", 0, extent - 1)  # no model's size has a space
        self._symbols[name] = value
        return from_atom(name)

    def index_at(self, position: Vec, shape: Shape) -> Shape:
        """The index at a row-major position, as symbols."""
        parts = zip(_split(position, [*map(self.size, shape)]), shape, strict=True)
        return tuple(0 if extent == 1 else self.name_index(at, extent) for at, extent in parts)

    @contextmanager
    def walk(self, shape: Shape, start: Vec, stop: Vec) -> Iterator[Shape]:
        """Loop over the indices at some row-major positions, counting on instead of dividing."""
        moving = [extent for extent in shape if extent != 1]
        digits = [self.variable(digit) for digit in _split(start, [*map(self.size, moving)])]
        with self.loop(start, stop):
            named = map(self.name_index, (digit.value for digit in digits), moving)
            yield tuple(0 if extent == 1 else next(named) for extent in shape)
            with ExitStack() as carries:
                for digit, extent in zip(digits[:0:-1], moving[::-1], strict=False):
                    digit.value += 1
                    carries.enter_context(self.when(digit.value.equals(self.size(extent))))
                    digit.value = self.constant(0)
                for digit in digits[:1]:
                    digit.value += 1

    def sweep(
        self, extent: Size, start: Vec | int = 0, stop: Vec | None = None, count: int = 0
    ) -> Iterator[tuple[Expr, Lanes]]:
        """Loop in vectors over part of an axis, from a multiple of the vector width.

        The body is emitted twice, for whole vectors and for a masked tail. `stop` must be a
        multiple of the vector width or the end of the axis. That width is `count`, if given.
        """
        count = count or self.target.lanes
        stop = self.size(extent) if stop is None else stop
        has_tail = exact_quotient(extent, count) is None
        whole = stop & -count if has_tail else stop
        if not at_most(extent, count - 1):
            with self.loop(start, whole, count) as position:
                yield self._lanes_from(position, extent, count, None)
        if has_tail:
            with self.when((whole < stop) & (whole >= start)):
                yield self._lanes_from(whole, extent, count, self.lanes_below(stop - whole, count))

    def size(self, size: Size, lanes: Lanes = SCALAR) -> Vec:
        """The value of a size or an index: a vector if it depends on the lanes."""
        total = self.constant(0)
        for atoms, factor in sorted(terms_of(size), key=lambda term: _varies(term[0], lanes)):
            term = self.constant(factor)
            for atom in atoms:
                term *= self._atom(atom, lanes)
            total += term
        return total

    def _lanes_from(
        self, position: Vec, extent: Size, count: int, mask: Vec | None
    ) -> tuple[Expr, Lanes]:
        index = self.name_index(position, extent)
        (along,) = index.symbols
        return index, Lanes(along, count, mask)

    def _atom(self, atom: Atom, lanes: Lanes) -> Vec:
        if isinstance(atom, Symbol):
            first = self._symbols[atom]
            return first + self.constant(range(lanes.count)) if atom == lanes.along else first
        left, right = self.size(atom.left, lanes), self.size(atom.right, lanes)
        if atom.function != "floordiv":
            return left.minimum(right) if atom.function == "min" else left.maximum(right)
        right = right.maximum(1)  # divisors are sizes, and zero only where a tensor is empty
        if at_most(0, atom.left):
            return left // right
        return select(left < 0, ~(~left // right), left // right)


def _split(position: Vec, shape: Sequence[Vec]) -> list[Vec]:
    """The index at a row-major position."""
    index = []
    for extent in reversed(shape[1:]):
        index.append(position % extent)
        position = position // extent
    return [position, *reversed(index)] if shape else []


def _varies(atoms: tuple[Atom, ...], lanes: Lanes) -> bool:
    return lanes.vary(*map(from_atom, atoms))
