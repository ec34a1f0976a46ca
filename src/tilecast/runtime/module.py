"""A model before any pass: named functions on one weight store. It is what a file holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from logging import getLogger
from typing import Any, TypeAlias, TypeVar

from tilecast.errors import UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Node, Value, rebuild
from tilecast.runtime.options import Options
from tilecast.runtime.signature import Signature, guards_of
from tilecast.runtime.weights.store import WeightStore

Assembler: TypeAlias = Callable[[Sequence[Any]], Any]  # puts outputs in the model's structure
T = TypeVar("T")

FORWARD = "forward"  # the function of a model that has only one


@dataclass(frozen=True)
class ImportedModel:
    """What a front end gives: one function, and the weights that it reads."""

    graph: Graph
    weights: Mapping[str, Array]  # may be the model's own memory, so copy before returning
    signature: Signature
    assemble: Assembler


Importer: TypeAlias = Callable[[], ImportedModel]  # runs a front end


@dataclass(frozen=True)
class Function:
    """The graph's first inputs are the signature's tensors. Any others declare paged state."""

    graph: Graph
    signature: Signature
    assemble: Assembler

    @property
    def has_paged_state(self) -> bool:
        return len(self.graph.inputs) > len(self.signature.tensors)


@dataclass(frozen=True, eq=False)
class Module:
    options: Options
    weights: WeightStore = field(default_factory=WeightStore)
    functions: dict[str, Function] = field(default_factory=dict)
    pipeline: Any = None  # as JSON: the tokenizer or processor, and the settings of a task

    def with_options(self, options: Options) -> "Module":
        """The same functions and weights. Each pattern of a precision must cover some node."""
        if options.precisions.keys() != {"*"}:
            nodes = (node for function in self.functions.values() for node in function.graph.nodes)
            options.check_patterns({node.origin.module for node in nodes})
        return replace(self, options=options)

    def function_of(self, imported: ImportedModel, state: Mapping[str, Array]) -> Function:
        """Take in the weights that are new. Those named in `state` are the same in all functions.

        Any other is a constant of its function, and gets a new name if its own has other values.
        """
        sources = self.weights.sources
        constants = {name: it for name, it in imported.weights.items() if name not in state}
        names = {name: sources.name_for(name, tensor) for name, tensor in constants.items()}
        weights = {names.get(name, name): tensor for name, tensor in imported.weights.items()}
        sources.add({**state, **weights})  # together, to see which are tied

        graph, signature = _with_weights_renamed(imported.graph, names), imported.signature
        signature = signature.with_guards([*signature.guards, *guards_of(graph)])
        return Function(graph, signature, imported.assemble)

    def unused_name(self, name: str) -> str:
        numbered = (f"{name}.{number}" if number else name for number in count())
        return next(candidate for candidate in numbered if candidate not in self.functions)

    def written(self, entry: str, write: Callable[[Function], T]) -> Iterator[tuple[str, T]]:
        """Each function by its name, `entry` first. Others that cannot be written are left out."""
        functions = dict(self.functions)
        yield entry, write(functions.pop(entry))
        for name, function in functions.items():
            try:
                yield name, write(function)
            except UnsupportedError as error:
                getLogger("tilecast").warning("the function %r is left out: %s", name, error)


def _with_weights_renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    def rename(node: Node, _: Sequence[Value]) -> Sequence[Value] | None:
        if not isinstance(op := node.op, ops.Weight):
            return None
        return replace(op, label=names.get(op.label, op.label)).apply()

    return rebuild(graph, rename) if any(old != new for old, new in names.items()) else graph
