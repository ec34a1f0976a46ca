"""The element walker: emits the code for any value of a fused region, at any index.

It follows an index from a value back to the region's inputs, through views, concatenations and
gathers. A back end says how each load and each operation is written.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from tilecast.ir import ops
from tilecast.ir.dtypes import DType, Number, working_type
from tilecast.ir.graph import Graph, Node, Pointwise, Value
from tilecast.ir.ops.sources import is_position
from tilecast.ir.ops.views import broadcast_index, with_axis
from tilecast.ir.sizes import Shape, Size, Symbol, at_most, flatten

Element = TypeVar("Element")  # a value in the emitted code, with one element in each lane
Lanes = TypeVar("Lanes")  # how indices are spread over lanes, and which lanes are at work


def size_parameters(body: Graph) -> list[Symbol]:
    """The symbols that a kernel is given, in order."""
    return sorted((symbol for symbol in body.symbols if not is_position(symbol)), key=str)


@dataclass(frozen=True)
class Piece:
    """An operand of a concatenation, which holds the element if 0 <= `offset` < `length`."""

    value: Value
    index: Shape
    offset: Size
    length: Size


class ElementWalker(ABC, Generic[Element, Lanes]):
    # Results of anchors: whoever reads one wants the element that is being produced.
    pinned: dict[Value, Element]

    def _element(self, value: Value, index: Shape, lanes: Lanes) -> Element:
        if value in self.pinned:
            return self.pinned[value]
        return self._compute_once(value, broadcast_index(index, value.shape), lanes)

    def _compute(self, value: Value, index: Shape, lanes: Lanes) -> Element:
        match op := value.op:
            case ops.Input():
                return self._load(value, flatten(index, value.shape), lanes)
            case ops.Constant():
                return self.constant(op.value, working_type(op.dtype))
            case ops.Iota():
                return self._as_data(op.at(index), lanes)
            case ops.View():
                (source,) = value.operands
                return self._element(source, op.locate(index, source.shape), lanes)
            case ops.Concat():
                return self._concat(working_type(value.dtype), _pieces(value, op, index), lanes)
            case ops.Gather():
                return self._gather(value, index, lanes)
        assert isinstance(op, Pointwise), f"{op.name} cannot be computed element by element"
        operands = [self._element(operand, index, lanes) for operand in value.operands]
        if isinstance(op, ops.Elementwise | ops.Activation | ops.Select | ops.Cast | ops.Bitcast):
            return self._apply(op, operands)
        self._check(value.node, operands[0], lanes)
        return operands[0]

    def _gather(self, value: Value, index: Shape, lanes: Lanes) -> Element:
        table, *indices = value.operands
        picked = value.rank - table.rank + len(indices)
        rows = []
        for operand, extent in zip(indices, table.shape, strict=False):
            row, lanes = self._clamped(self._element(operand, index[:picked], lanes), extent, lanes)
            rows.append(row)
        return self._element(table, (*rows, *index[picked:]), lanes)

    @abstractmethod
    def constant(self, number: Number, dtype: DType, /) -> Element: ...

    @abstractmethod
    def _compute_once(self, value: Value, index: Shape, lanes: Lanes) -> Element:
        """`_compute`, unless its result is still in scope."""

    @abstractmethod
    def _load(self, value: Value, position: Size, lanes: Lanes) -> Element:
        """An input's element at a row-major position."""

    @abstractmethod
    def _as_data(self, size: Size, lanes: Lanes) -> Element:
        """A size or an index, as int64."""

    @abstractmethod
    def _concat(self, dtype: DType, pieces: Iterator[Piece], lanes: Lanes) -> Element:
        """In each lane, the element of the piece that holds it."""

    @abstractmethod
    def _clamped(self, row: Element, extent: Size, lanes: Lanes) -> tuple[Size, Lanes]:
        """An index from data as a symbol, forced below `extent`, and the lanes to read it with."""

    @abstractmethod
    def _apply(self, op: Pointwise, operands: list[Element]) -> Element:
        """An elementwise function, a select, a cast or a bitcast."""

    @abstractmethod
    def _check(self, node: Node, x: Element, lanes: Lanes) -> None:
        """Report to the caller if x fails the node's check in a lane at work."""


def _pieces(value: Value, op: ops.Concat, index: Shape) -> Iterator[Piece]:
    """The operands that may hold the element at `index`."""
    offset = index[op.axis]
    for operand in value.operands:
        length = operand.shape[op.axis]
        if not at_most(offset, -1) and not at_most(length, offset):
            yield Piece(operand, with_axis(index, op.axis, offset), offset, length)
        offset -= length
