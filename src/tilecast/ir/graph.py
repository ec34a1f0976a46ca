"""Graphs: immutable nodes that apply ops to typed values."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

from tilecast.errors import ShapeError
from tilecast.ir.arithmetic import Arithmetic
from tilecast.ir.axes import AxisMap, aligned_axes
from tilecast.ir.dtypes import F32, DType
from tilecast.ir.order import topological
from tilecast.ir.sizes import Expr, Shape, Size, Symbol, product, substitute, symbols_in


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def elements(self) -> Size:
        return product(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.elements * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Origin:
    """The place in the user's model that a node came from."""

    module: str = ""
    line: str = ""

    def __str__(self) -> str:
        return (
            f"{self.module} ({self.line})"
            if self.module and self.line
            else self.module or self.line
        )


_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)


@contextmanager
def originating_from(origin: Origin) -> Iterator[None]:
    """Give `origin` to every node built inside the block."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


def require(condition: bool, problem: str) -> None:
    """For type rules: refuse operands that do not fit."""
    if not condition:
        raise ShapeError(problem, at=_origin.get() or "")


@dataclass(frozen=True)
class Op:
    """An operation with its attributes. Calling it on values adds a node.

    An attribute may be a `Graph`, or a tuple of them: those are nested regions.
    """

    @property
    def name(self) -> str:
        spaced = (f"_{c.lower()}" if c.isupper() else c for c in type(self).__name__)
        return "".join(spaced).lstrip("_")

    def infer(self, *operands: TensorType) -> TensorType | tuple[TensorType, ...]:
        """The type of each result."""
        raise NotImplementedError

    def reference(self, *operands: Any) -> Any:
        """The op's meaning in NumPy. Sizes are integers by now, and floats have 32 bits or more."""
        raise NotImplementedError

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        """Which axes are independent. By default, none."""
        return AxisMap(tuple(((),) * operand.rank for operand in operands), ((),) * result.rank)

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        """Sizes that must not be negative. Those left unproven are checked at each call."""
        return ()

    @property
    def defines(self) -> frozenset[Symbol]:
        """The sizes that it finds in the data. Every node that mentions one comes after it."""
        return frozenset()

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        """How many multiply-adds a product takes by its definition, for profiles."""
        return 0

    def arithmetic(self, *operands: TensorType) -> str:
        """The precision of those multiply-adds, which picks their ceiling."""
        return "float32" if operands[1].dtype == F32 else "16bit"

    def attributes(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def regions(self) -> tuple[Graph, ...]:
        groups = (it if isinstance(it, tuple) else (it,) for it in self.attributes().values())
        return tuple(it for group in groups for it in group if isinstance(it, Graph))

    def with_regions(self, change: Callable[[Graph], Graph]) -> Self:
        return self._with_each(Graph, change)

    def with_sizes(self, values: Mapping[Symbol, Size]) -> Self:
        """This op with symbols replaced in its attributes."""
        return self._with_each(Expr, lambda size: substitute(size, values))

    def apply(self, *operands: Value) -> tuple[Value, ...]:
        types = self.infer(*(operand.type for operand in operands))
        types = types if isinstance(types, tuple) else (types,)
        return Node(self, operands, types, _origin.get() or Origin()).results

    def __call__(self, *operands: Value) -> Value:
        (result,) = self.apply(*operands)
        return result

    def _with_each(self, kind: type, change: Callable[[Any], Any]) -> Self:
        """A copy in which every attribute of that kind is changed, also inside tuples."""

        def changed(attribute: Any) -> Any:
            if isinstance(attribute, tuple):
                return tuple(map(changed, attribute))
            return change(attribute) if isinstance(attribute, kind) else attribute

        return replace(self, **{name: changed(it) for name, it in self.attributes().items()})


@dataclass(frozen=True)
class Composite(Op):
    """An op that can be written in simpler ones. It needs to define only `decompose`.

    One that `has_kernels` stays whole through the shared passes, so it must give its own type rule,
    axes and conditions, and every back end must lower it. Any other is decomposed before them.
    """

    has_kernels = False

    def decompose(self, *operands: Value) -> Value:
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> TensorType:
        return self._on_stand_ins(operands).type

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        parts = () if self.has_kernels else ancestors([self._on_stand_ins(operands)])
        return [it for node in parts for it in node.op.conditions(*(x.type for x in node.operands))]

    def _on_stand_ins(self, types: Sequence[TensorType]) -> Value:
        return self.decompose(*Node(Op(), (), types, Origin()).results)


@dataclass(frozen=True)
class Pointwise(Op):
    """Each result element depends on the operands' elements at its own index, broadcast."""

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([operand.shape for operand in operands], result.shape)


class Node:
    __slots__ = ("birth", "op", "operands", "origin", "results")
    _births = itertools.count()

    def __init__(
        self, op: Op, operands: Sequence[Value], types: Iterable[TensorType], origin: Origin
    ) -> None:
        self.op, self.operands, self.origin = op, tuple(operands), origin
        self.results = tuple(Value(self, type_) for type_ in types)
        self.birth = next(self._births)  # settles the order wherever no edge does

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def symbols(self) -> frozenset[Symbol]:
        """Every size symbol that its results' types or its op's attributes mention."""
        return _mentioned((*self.op.attributes().values(), *(it.shape for it in self.results)))

    def with_operands(self, operands: Sequence[Value]) -> Node:
        """A copy that reads other values of the same types."""
        return Node(self.op, operands, (result.type for result in self.results), self.origin)

    def axes(self) -> AxisMap:
        return self.op.axes(self.results[0].type, *(operand.type for operand in self.operands))


class Value(Arithmetic):
    """One result of a node."""

    __slots__ = ("node", "type")

    def __init__(self, node: Node, type_: TensorType) -> None:
        self.node, self.type = node, type_

    @property
    def op(self) -> Op:
        return self.node.op

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.node.operands

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @classmethod
    def combine(cls, function: str, *operands: Any) -> Value:
        from tilecast.ir.ops.pointwise import elementwise  # ops are defined on top of values

        return elementwise(function, *operands)

    def __repr__(self) -> str:
        return f"<{self.op.name}: {self.type}>"


@dataclass(frozen=True, eq=False)
class Graph:
    """A function from inputs to outputs. Weights are leaves that it refers to by name.

    Nodes have three kinds of edge: from their operands, from the node that finds a size that they
    mention, and from each of `effects` to the next. Effects happen even if no output needs them.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    effects: tuple[Value, ...] = ()

    @property
    def roots(self) -> tuple[Value, ...]:
        """The values that must be computed."""
        return self.outputs + self.effects

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The inputs and all that the roots need, each after the nodes that it has edges from."""
        nodes = ancestors(self.inputs + self.roots)
        found = [(size, node) for node in nodes for size in node.op.defines]
        # Where loops were laid out, a size may be found twice. Then effects order every step.
        counts = Counter(size for size, _ in found)
        finders = {size: node for size, node in found if counts[size] == 1}
        if not finders and not self.effects:
            return nodes
        chain = [*dict.fromkeys(effect.node for effect in self.effects)]
        previous = dict(zip(chain[1:], chain, strict=False))

        def needs(node: Node) -> Iterator[Node]:
            yield from (operand.node for operand in node.operands)
            if node in previous:
                yield previous[node]
            for size in node.symbols & finders.keys() if finders else ():
                if size not in node.op.defines:
                    yield finders[size]

        return topological(nodes, needs)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """Every size symbol that a type or an attribute mentions."""
        return frozenset().union(*(node.symbols for node in self.nodes))

    @cached_property
    def found_sizes(self) -> frozenset[Symbol]:
        """The symbols that come from data, and not from the shapes of the inputs."""
        return frozenset().union(*(node.op.defines for node in self.nodes))

    def mapped(self, new: Callable[[Value], Value]) -> Graph:
        """The graph that has the new value in the place of each input, output and effect."""
        return Graph(*(tuple(map(new, it)) for it in (self.inputs, self.outputs, self.effects)))


def _mentioned(attribute: Any) -> frozenset[Symbol]:
    if isinstance(attribute, tuple):
        return frozenset().union(*map(_mentioned, attribute))
    if isinstance(attribute, Graph):
        return attribute.symbols
    return symbols_in(attribute) if isinstance(attribute, Expr) else frozenset()


Change: TypeAlias = Callable[[Node, Sequence[Value]], Sequence[Value] | None]


def rebuild(graph: Graph, change: Change) -> Graph:
    """The graph built again in order. `change` gets each old node with its new operands.

    It gives the values to use for the node's results, or None to leave the node as it is.
    """
    rebuilt: dict[Value, Value] = {}
    for node in graph.nodes:
        operands = [rebuilt[operand] for operand in node.operands]
        with originating_from(node.origin):
            results = change(node, operands)
        if results is None:
            results = node.with_operands(operands).results if operands else node.results
        rebuilt.update(zip(node.results, results, strict=True))
    return graph.mapped(rebuilt.__getitem__)


def with_sizes(graph: Graph, values: Mapping[Symbol, Size]) -> Graph:
    """The graph and its regions with symbols replaced."""

    def resized(region: Graph) -> Graph:
        return region if region.symbols.isdisjoint(values) else with_sizes(region, values)

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        op = node.op.with_regions(resized) if node.op.regions else node.op
        return op.with_sizes(values).apply(*operands)

    return rebuild(graph, change)


def decomposed(graph: Graph) -> Graph:
    """The graph and its regions without the composites that have no kernels."""

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if isinstance(node.op, Composite) and not node.op.has_kernels:
            return [node.op.decompose(*operands)]
        return node.op.with_regions(decomposed).apply(*operands) if node.op.regions else None

    while _needs_decomposing(graph):  # one may be written in terms of another
        graph = rebuild(graph, change)
    return graph


def _needs_decomposing(graph: Graph) -> bool:
    return any(
        (isinstance(op, Composite) and not op.has_kernels)
        or any(map(_needs_decomposing, op.regions))
        for op in (node.op for node in graph.nodes)
    )


def readers_in(graph: Graph) -> dict[Value, list[Node | None]]:
    """The nodes that read each value, once for each read. None stands for the caller."""
    readers: dict[Value, list[Node | None]] = defaultdict(list)
    for node in graph.nodes:
        for operand in node.operands:
            readers[operand].append(node)
    for output in graph.roots:
        readers[output].append(None)
    return readers


def inlined(graph: Graph, arguments: Sequence[Value]) -> tuple[Value, ...]:
    """The outputs of a copy of the graph that reads `arguments` in place of its inputs."""
    assert not graph.effects
    copies = dict(zip(graph.inputs, arguments, strict=True))
    for node in ancestors(graph.outputs, until=copies.__contains__):
        copy = node.with_operands([copies[operand] for operand in node.operands])
        copies.update(zip(node.results, copy.results, strict=True))
    return tuple(copies[output] for output in graph.outputs)


def ancestors(
    values: Iterable[Value], until: Callable[[Value], bool] | None = None
) -> tuple[Node, ...]:
    """The nodes that compute `values`, each after its operands. Those `until` picks are given."""
    seen: set[Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.node not in seen and not (until and until(value)):
            seen.add(value.node)
            pending += value.operands
    return tuple(sorted(seen, key=lambda node: node.birth))  # operands are born first
