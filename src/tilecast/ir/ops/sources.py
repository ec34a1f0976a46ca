"""Ops with no operands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.ir.axes import AxisMap, aligned_axes
from tilecast.ir.dtypes import I64, INTEGERS, Array, DType, Number
from tilecast.ir.graph import Graph, Op, TensorType, Value
from tilecast.ir.sizes import (
    Expr,
    Shape,
    Size,
    Symbol,
    from_atom,
    substitute,
    symbol,
    symbols_in,
    terms_of,
)


@dataclass(frozen=True)
class Slot(Op):
    """A tensor that is supplied from outside the graph, by name."""

    label: str
    dtype: DType
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.dtype, self.shape)


@dataclass(frozen=True)
class Input(Slot):
    """An argument of the call."""


@dataclass(frozen=True)
class Weight(Slot):
    """A stored tensor. Passes never see its value, so it can be replaced after compiling."""


@dataclass(frozen=True)
class Constant(Op):
    """A scalar that is part of the code. Held as bytes, so -0.0 and NaN compare as themselves."""

    data: bytes
    dtype: DType

    @property
    def value(self) -> Number:
        return self.reference().item()

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.dtype, ())

    def reference(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(())


@dataclass(frozen=True)
class Iota(Op):
    """Integers that follow from their own index: `formula` is a size over `position(axis)`.

    A range is `position(0)`, and a size used as a number is a formula with no position in it.
    """

    shape: Shape
    formula: Size

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(I64, self.shape)

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        return self.shape

    def reference(self) -> Array:
        shape: Any = self.shape
        grid = dict(zip(_positions(len(shape)), np.indices(shape, I64, sparse=True), strict=True))
        return np.broadcast_to(np.asarray(on_grid(self.formula, grid), I64), shape)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        used = symbols_in(self.formula)
        whole = [axis for axis, at in enumerate(_positions(result.rank)) if at in used]
        return aligned_axes([], result.shape, whole)

    def at(self, index: Sequence[Size]) -> Size:
        return substitute(self.formula, dict(zip(_positions(len(index)), index, strict=True)))

    def anywhere(self) -> Size:
        """The formula over positions that know their bounds, for proving things about it."""
        return self.at([symbol(f"#{axis}", 0, size - 1) for axis, size in enumerate(self.shape)])


def label_of(slot: Value) -> str:
    assert isinstance(slot.op, Slot)
    return slot.op.label


def weight_names(graph: Graph) -> list[str]:
    return [node.op.label for node in graph.nodes if isinstance(node.op, Weight)]


def parameters(types: Iterable[TensorType]) -> tuple[Value, ...]:
    """The inputs of a region."""
    return tuple(Input(f"in{at}", it.dtype, it.shape)() for at, it in enumerate(types))


def position(axis: int) -> Expr:
    """An element's own index along `axis`, in the formula of an `Iota`."""
    return from_atom(_positions(axis + 1)[axis])


def is_position(candidate: Symbol) -> bool:
    return candidate.name.startswith("#")


def constant(value: Number | Array, dtype: DType) -> Value:
    if dtype in INTEGERS and isinstance(value, int):
        value = np.asarray(value % 2**64, np.uint64)  # so that narrowing wraps, as casts do
    with np.errstate(over="ignore", invalid="ignore"):
        return Constant(np.asarray(value).astype(dtype).tobytes(), dtype)()


def arange(length: Size, axis: int = 0, rank: int = 1) -> Value:
    """0 to length - 1 along one axis of `rank`; the others have size 1."""
    shape = tuple(length if other == axis else 1 for other in range(rank))
    return Iota(shape, position(axis))()


def _positions(rank: int) -> list[Symbol]:
    return [Symbol(f"#{axis}") for axis in range(rank)]


def on_grid(size: Size, grid: dict[Symbol, Array]) -> Any:
    functions = {"floordiv": np.floor_divide, "min": np.minimum, "max": np.maximum}
    total: Any = 0
    for atoms, factor in terms_of(size):
        term: Any = factor
        for atom in atoms:
            if isinstance(atom, Symbol):
                term = term * grid[atom]
            else:
                operands = on_grid(atom.left, grid), on_grid(atom.right, grid)
                term = term * functions[atom.function](*operands)
        total = total + term
    return total
