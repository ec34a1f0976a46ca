"""Tensors while a program is being built: IR values that know their format, and can be written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tilecast.errors import InputError
from tilecast.frontends.builder.formats import BLOCK_BITS, Kind, decode, encode
from tilecast.frontends.builder.templates import Leaf
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Origin, Value, originating_from, rebuild
from tilecast.ir.sizes import Shape

_place = ContextVar("place", default=Origin())  # noqa: B039


@contextmanager
def located(module: str = "", line: str = "") -> Iterator[None]:
    """Nodes built in the block belong to a module inside the present one, or to another line."""
    outer = _place.get()
    origin = Origin(".".join(filter(None, (outer.module, module))), line or outer.line)
    token = _place.set(origin)
    try:
        with originating_from(origin):
            yield
    finally:
        _place.reset(token)


def place() -> Origin:
    return _place.get()


class Cell(Leaf):
    """An IR value as it is stored, with the type that its user sees. A write replaces the value."""

    __slots__ = ("first", "kind", "stored", "unrounded")

    def __init__(self, kind: Kind, stored: Value, unrounded: Value | None = None) -> None:
        self.kind = kind
        self.first = self.stored = stored  # before any write, and after the last
        self.unrounded = unrounded or stored

    @staticmethod
    def input(label: str, kind: Kind) -> Cell:
        return Cell(kind, ops.Input(label, kind.stored.dtype, kind.stored.shape)())

    @staticmethod
    def rounded(value: Value, dtype: str) -> Cell:
        return Cell(Kind(dtype, value.shape), encode(value, dtype), value)

    @property
    def shape(self) -> Shape:
        return self.kind.shape

    @property
    def dtype(self) -> str:
        return self.kind.dtype

    @property
    def is_written(self) -> bool:
        return self.stored is not self.first

    def read(self, pick: Callable[[Value], Value] = lambda x: x, keeps_rows: bool = True) -> Value:
        """The elements in their working type. Only those that `pick` chooses are converted."""
        if keeps_rows or self.dtype not in BLOCK_BITS:
            return decode(pick(self.stored), self.dtype, self.shape[-1:])
        return pick(self.read())

    def write(self, values: Value, *indices: Value) -> None:
        """Whole rows, at indices on the leading axes."""
        self.stored = ops.Put()(self.stored, encode(values, self.dtype), *indices)

    def __repr__(self) -> str:
        return f"<tensor {self.kind}>"


def graph_of(inputs: Sequence[Cell], outputs: Sequence[Value]) -> Graph:
    """Inputs that were written become state, and their last values follow the outputs."""
    written = {cell.first.node: cell.stored for cell in inputs if cell.is_written}
    graph = Graph(tuple(cell.first for cell in inputs), (*outputs, *written.values()))
    if sum(isinstance(node.op, ops.Input) for node in graph.nodes) > len(inputs):
        problem = "a fused function uses a tensor that it kept from an earlier run"
        raise InputError(problem, fix="compute it anew each time, or pass it as an argument")

    def as_state(node: Node, _: Sequence[Value]) -> Sequence[Value] | None:
        return ops.State(**node.op.attributes()).apply() if node in written else None

    return rebuild(graph, as_state) if written else graph
