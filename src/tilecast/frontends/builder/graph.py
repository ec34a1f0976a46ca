"""`tc.Graph`: records the ops that are applied to its nodes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from tilecast.errors import InputError, ModelError, OptionError
from tilecast.frontends.builder.cells import Cell, located
from tilecast.frontends.builder.formats import Kind, checked_dtype
from tilecast.frontends.builder.operands import GraphWeight, OpCall, Operand, Operation, OpFunction
from tilecast.frontends.builder.operation import always, op_of
from tilecast.frontends.builder.steps import Definition, RecordedCall
from tilecast.frontends.builder.templates import HOLE, filled, taken_apart
from tilecast.ir.sizes import Shape, Size, symbol
from tilecast.runtime.tensors import is_tensor, to_numpy

DEEPEST_GRAPHS = 64
_PACKAGE = Path(__file__).parents[2]
_SIZE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class GraphNode(Operand):
    """A tensor in a graph. Its `shape` and `dtype` are None if it comes from an untyped input."""

    __slots__ = ("_cell", "_graph")

    def __init__(self, graph: Graph, cell: Cell | None) -> None:
        self._graph, self._cell = graph, cell

    @property
    def shape(self) -> Shape | None:
        return None if self._cell is None else self._cell.shape

    @property
    def dtype(self) -> str | None:
        return None if self._cell is None else self._cell.dtype

    @classmethod
    def _apply(cls, call: OpCall, operands: Sequence[Any]) -> Any:
        return operands[0]._graph._add(call, operands)

    def _sibling(self, weight: GraphWeight) -> GraphNode:
        return self._graph._weight_node(weight)

    def __repr__(self) -> str:
        kind = "untyped" if self._cell is None else self._cell.kind
        return f"<node of {self._graph.name!r}: {kind}>"


class Graph:
    """A model built by hand: declare inputs and weights, apply `tc.ops`, and name the outputs.

    Give it to `tc.compile`, call it on eager tensors, or call it on the nodes of another graph.
    There its `name` is its module, and comes before the names of its weights.
    """

    def __init__(self, name: str = "graph") -> None:
        self._name = _fresh(name, (), "graph")
        self._inputs: dict[str, GraphNode] = {}
        self._dtypes: dict[str, str] = {}
        self._weights: dict[str, GraphWeight] = {}
        self._weight_nodes: dict[GraphWeight, GraphNode] = {}
        self._steps: list[RecordedCall] = []
        self._outputs: dict[str, GraphNode] = {}
        self._depth = 1
        self._latest: tuple[Definition, OpFunction] | None = None  # dropped at every change

    @property
    def name(self) -> str:
        return self._name

    def input(
        self, name: str, shape: Sequence[int | str] | None = None, dtype: Any = None
    ) -> GraphNode:
        """The next argument. A size is a number, or a name for one that may differ between calls.

        With a shape, `dtype` defaults to float32. With none, all that depends on this input is
        checked at the first call.
        """
        _fresh(name, self._inputs, "input")
        sizes = None if shape is None else _declared(name, shape)
        if dtype is not None or sizes is not None:
            self._dtypes[name] = checked_dtype("float32" if dtype is None else dtype)
        cell = None if sizes is None else Cell.input(name, Kind(self._dtypes[name], sizes))
        self._inputs[name], self._latest = GraphNode(self, cell), None
        return self._inputs[name]

    def weight(self, name: str, array: Any) -> GraphNode:
        """A NumPy array or a torch tensor that the graph keeps. It is copied when first used."""
        _fresh(name, self._weights, "weight")
        if not is_tensor(array):
            problem = f"weight {name!r} is {type(array).__name__}"
            raise InputError(problem, fix="pass a torch tensor or a NumPy array")
        weight = GraphWeight(to_numpy(array, name))
        node = self._weight_node(weight)
        self._weights[name] = weight
        return node

    def output(self, name: str, node: GraphNode) -> None:
        """The next result. One is returned as it is, and several as a named tuple."""
        self._require_own([node], f"output {name!r}")
        self._outputs[_fresh(name, self._outputs, "output")], self._latest = node, None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        definition, op = self._finished()
        arguments = definition.bind(args, kwargs)
        if not arguments or not all(isinstance(argument, Operand) for argument in arguments):
            problem = f"{self.name!r} can be called only on eager tensors or on a graph's nodes"
            raise InputError(problem, fix="for arrays, compile it with `tc.compile`")
        if isinstance(arguments[0], GraphNode):
            arguments[0]._graph._adopt(self, definition)
        weights = [arguments[0]._sibling(it) for it in definition.weight_nodes]
        return definition.assemble(op(*arguments, *weights))

    def __repr__(self) -> str:
        return f"<Graph {self.name}({', '.join(self._inputs)}) -> {', '.join(self._outputs)}>"

    def _finished(self) -> tuple[Definition, OpFunction]:
        """The graph as it stands, and that as an op of its inputs followed by its weights."""
        if not self._outputs:
            raise ModelError(f"the graph {self.name!r} has no outputs", fix="call its `output`")
        if self._latest is None:
            definition = Definition(
                self.name,
                dict(self._inputs),
                {name: it.shape for name, it in self._inputs.items() if it.shape is not None},
                dict(self._dtypes),
                dict(self._weights),
                dict(self._weight_nodes),
                tuple(self._steps),
                dict(self._outputs),
                self._depth,
            )
            operation = Operation(self.name, definition.nested, always(len(self._outputs)))
            self._latest = definition, op_of(operation)
        return self._latest

    def _add(self, call: OpCall, operands: Sequence[GraphNode]) -> Any:
        self._require_own(operands, call.operation.name)
        line, cells = _calling_line(), [node._cell for node in operands]
        if all(cell is not None for cell in cells):
            with located(line=line):
                template, found = taken_apart(call.on(cells))
        else:
            count = call.count_results(operands)
            found = [None] * (1 if count is None else count)
            template = HOLE if count is None else (tuple, (HOLE,) * count)
        results = [GraphNode(self, cell) for cell in found]
        self._steps.append(RecordedCall(call, operands, results, line))
        self._latest = None
        return filled(template, iter(results))

    def _require_own(self, nodes: Iterable[GraphNode], user: str) -> None:
        for node in nodes:
            if not isinstance(node, GraphNode) or node._graph is not self:
                fix = "make it an input of this graph, and call this graph on it"
                raise InputError(f"{node!r} is no node of {self.name!r}", at=user, fix=fix)

    def _adopt(self, inner: Graph, definition: Definition) -> None:
        """Name the weights of a nested graph. Used again, it shares them."""
        if inner is self or definition.depth >= DEEPEST_GRAPHS:
            raise ModelError(f"{inner.name!r} is nested in itself, or over {DEEPEST_GRAPHS} deep")
        named = {f"{inner.name}.{name}": it for name, it in definition.weights.items()}
        for name, weight in named.items():
            if self._weights.get(name, weight) is not weight:
                problem = f"{self.name!r} would have two weights named {name!r}"
                raise ModelError(problem, fix="give each nested graph a name of its own")
        self._weights |= named
        self._depth, self._latest = max(self._depth, definition.depth + 1), None

    def _weight_node(self, weight: GraphWeight) -> GraphNode:
        if weight not in self._weight_nodes:
            kind = Kind(checked_dtype(weight.array.dtype), weight.array.shape)
            self._weight_nodes[weight], self._latest = GraphNode(self, Cell.input("", kind)), None
        return self._weight_nodes[weight]


def _fresh(name: str, taken: Iterable[str], what: str) -> str:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise OptionError(f"the {what} name is {name!r}", fix="give a text of one line")
    if name in taken:
        raise OptionError(f"the {what} name {name!r} is already taken", fix="choose another name")
    return name


def _declared(name: str, shape: Any) -> Shape:
    def size(given: Any) -> Size:
        if isinstance(given, str) and _SIZE_NAME.fullmatch(given):
            return symbol(given, 1)
        if isinstance(given, Integral) and 0 <= int(given) < 2**63:
            return int(given)
        fix = "give a list of whole numbers, and of names such as 'batch'"
        raise OptionError(f"input {name!r} has the shape {shape!r}", fix=fix)

    return tuple(map(size, shape if isinstance(shape, tuple | list) else [None]))


def _calling_line() -> str:
    frame = inspect.currentframe()
    while frame and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else ""
