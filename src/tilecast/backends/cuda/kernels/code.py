"""Triton source, a statement at a time. It holds only numbers and names of our own."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilecast.ir.dtypes import BOOL, F32, F64, DType, Number

ROW_AXIS, COLUMN_AXIS = 0, 1


@dataclass(frozen=True)
class Block:
    """A Triton value: a scalar, or two axes of which those not in `axes` have size 1."""

    text: str
    dtype: DType
    axes: frozenset[int] = frozenset()
    zero_unless: frozenset[Block] = frozenset()  # the conditions of the load that it came from

    def __str__(self) -> str:
        return self.text


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{dtype.name}"


def literal(number: Number) -> str:
    return repr(number) if math.isfinite(number) else f'float("{number}")'


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: ChainMap[Hashable, Block] = ChainMap()  # what is in scope, by what it is
        self._serials = itertools.count()

    def emit(self, statement: str) -> None:
        self.lines.append("    " * len(self.known.maps) + statement)

    def let(
        self, dtype: DType, template: str, *operands: object, axes: frozenset[int] | None = None
    ) -> Block:
        """Name an expression, once. By default it varies along the axes that its operands do."""
        text = template.format(*operands)
        if text not in self.known:
            if axes is None:
                axes = frozenset().union(*(it.axes for it in operands if isinstance(it, Block)))
            self.known[text] = self.variable(Block(text, dtype, axes))
        return self.known[text]

    def variable(self, initial: Block) -> Block:
        """A name that a loop may assign to, keeping its type and shape."""
        name = f"v{next(self._serials)}"
        self.emit(f"{name} = {initial}")
        return Block(name, initial.dtype, initial.axes)

    def assign(self, variable: Block, value: Block) -> None:
        self.emit(f"{variable} = {value}")

    def constant(self, number: Number, dtype: DType) -> Block:
        if dtype in (F32, F64) and number == 0 and math.copysign(1, number) < 0:
            return self.let(dtype, "{} * -1.0", self.constant(0, dtype))  # Triton drops the sign
        return self.let(dtype, "tl.full((), {}, {})", literal(number), type_name(dtype))

    def full(self, rows: object, columns: object, number: Number, dtype: DType) -> Block:
        facts = rows, columns, literal(number), type_name(dtype)
        return self.let(dtype, "tl.full(({}, {}), {}, {})", *facts, axes=_axes(rows, columns))

    def spread(self, x: Block, rows: object, columns: object) -> Block:
        facts = x, rows, columns
        return self.let(x.dtype, "tl.broadcast_to({}, ({}, {}))", *facts, axes=_axes(rows, columns))

    def select(self, condition: Block, a: Block, b: Block) -> Block:
        return self.let(a.dtype, "tl.where({}, {}, {})", condition, a, b)

    def fold(self, function: str, x: Block, axis: int) -> Block:
        """Reduce along an axis with one of `COMBINERS`. If no other varies, that gives a scalar."""
        if axis not in x.axes:
            return x
        template = "tl.reduce({0}, {1}, {2})"
        if x.axes == {axis}:
            template = f"tl.reduce({template}, 0, {{2}})"
        else:
            template += "[None, :]" if axis == ROW_AXIS else "[:, None]"
        return self.let(x.dtype, template, x, axis, function, axes=x.axes - {axis})

    @contextmanager
    def nested(self, header: str) -> Iterator[None]:
        """What is computed inside a loop or a branch cannot be reused after it."""
        self.emit(header)
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    @contextmanager
    def loop(self, start: object, stop: object, step: object = 1) -> Iterator[str]:
        counter = f"n{next(self._serials)}"
        with self.nested(f"for {counter} in range({start}, {stop}, {step}):"):
            yield counter


def _axes(*sides: object) -> frozenset[int]:
    return frozenset(axis for axis, side in enumerate(sides) if side != 1)
