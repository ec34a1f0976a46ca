"""A finished graph: a list of calls, which is built into IR once the inputs have types."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tilecast.errors import InputError, ShapeError
from tilecast.frontends.builder.cells import Cell, located, place
from tilecast.frontends.builder.formats import Kind
from tilecast.frontends.builder.operands import GraphWeight, OpCall, Operand
from tilecast.frontends.builder.templates import taken_apart
from tilecast.ir.sizes import Shape, Size, as_symbol, at_most
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.tcast.results import NamedTuple


@dataclass(frozen=True)
class RecordedCall:
    call: OpCall
    operands: Sequence[Operand]
    results: Sequence[Operand]
    line: str


@dataclass(frozen=True, eq=False)
class Definition:
    """A graph as it stood when it was called or compiled."""

    name: str
    inputs: Mapping[str, Operand]
    shapes: Mapping[str, Shape]  # of the inputs that have one
    dtypes: Mapping[str, str]
    weights: Mapping[str, GraphWeight]
    weight_nodes: Mapping[GraphWeight, Operand]
    steps: Sequence[RecordedCall]
    outputs: Mapping[str, Operand]
    depth: int

    @property
    def labels(self) -> dict[GraphWeight, str]:
        """A weight that two nested graphs share has several names, and goes by the first."""
        return {weight: name for name, weight in reversed([*self.weights.items()])}

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The arguments in the order of the inputs."""
        given = Parameters(tuple(self.inputs)).leaves(args, kwargs)
        if given.keys() != self.inputs.keys():
            fix = f"it takes the tensors {', '.join(self.inputs) or 'none'}"
            raise InputError(f"{self.name!r} was given {', '.join(given) or 'nothing'}", fix=fix)
        return [given[name] for name in self.inputs]

    def build(self, arguments: Sequence[Cell]) -> tuple[Cell, ...]:
        """The outputs, for the inputs followed by the weights."""
        self._check([cell.kind for cell in arguments])
        parameters = (*self.inputs.values(), *self.weight_nodes.values())
        cells = dict(zip(parameters, arguments, strict=True))
        unwritten = {name: cells[self.weight_nodes[it]].stored for name, it in self.weights.items()}
        for step in self.steps:
            with located(line=step.line):
                _, results = taken_apart(step.call.on([cells[it] for it in step.operands]))
            if len(results) != len(step.results):
                problem = f"{step.call.operation.name} gives {len(results)} tensors"
                raise ShapeError(problem, at=step.line, fix="say so with `tc.fuse(..., results=)`")
            cells.update(zip(step.results, results, strict=True))
        for name, weight in self.weights.items():
            if cells[self.weight_nodes[weight]].stored is not unwritten[name]:
                problem = f"the weight {name!r} of {self.name!r} cannot be changed in place"
                raise InputError(problem, at=place(), fix="make it an input")
        return tuple(cells[node] for node in self.outputs.values())

    def nested(self, *arguments: Cell) -> tuple[Cell, ...]:
        """`build`, as a module of another graph."""
        with located(module=self.name):
            return self.build(arguments)

    def assemble(self, outputs: Sequence[Any]) -> Any:
        names = self.outputs
        return outputs[0] if len(names) == 1 else NamedTuple.of(names, outputs[: len(names)])

    def __getstate__(self) -> dict[str, Any]:
        """For `pickle`. Nodes and weights count only by identity, and lead to whole graphs."""
        nodes: dict[Operand, Operand] = defaultdict(Operand)
        weights = {it: GraphWeight(np.empty(0)) for it in self.weight_nodes}
        steps = [
            RecordedCall(
                it.call, [nodes[x] for x in it.operands], [nodes[x] for x in it.results], it.line
            )
            for it in self.steps
        ]
        return vars(self) | {
            "inputs": {name: nodes[it] for name, it in self.inputs.items()},
            "weights": {name: weights[it] for name, it in self.weights.items()},
            "weight_nodes": {weights[it]: nodes[node] for it, node in self.weight_nodes.items()},
            "steps": steps,
            "outputs": {name: nodes[it] for name, it in self.outputs.items()},
        }

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def _check(self, kinds: Iterable[Kind]) -> None:
        """Each input must be as declared, and each named size the same wherever it occurs."""
        sizes: dict[Size, Size] = {}
        for name, kind in zip(self.inputs, kinds, strict=False):
            shape = kind.shape
            if (declared := self.shapes.get(name)) is not None:
                for size, actual in zip(declared, kind.shape, strict=False):
                    if as_symbol(size) and at_most(1, actual):
                        sizes.setdefault(size, actual)
                shape = tuple(sizes.get(it, it) for it in declared)
            if kind != (expected := Kind(self.dtypes.get(name, kind.dtype), shape)):
                problem = f"input {name!r} of {self.name!r} is {kind}"
                raise ShapeError(problem, at=place(), fix=f"it takes {expected}")
