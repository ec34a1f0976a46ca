"""A module as values that `pickle` can carry: all that its file would hold, and a little more.

Unlike a file, a pickle may name classes, so results keep their own types.
"""

import io
import json
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tilecast.errors import UnsupportedError
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.module import Assembler, Function, Module
from tilecast.runtime.options import Options
from tilecast.runtime.tcast.graphs import read_graph, write_graph
from tilecast.runtime.tcast.results import FIRST_MARK, marked_result, read_result, write_result
from tilecast.runtime.tcast.signatures import read_signature, write_signature
from tilecast.runtime.weights.overlaps import Overlap
from tilecast.runtime.weights.sources import Source, SourceWeights
from tilecast.runtime.weights.store import WeightStore


@dataclass(frozen=True)
class PackedModule:
    functions: dict[str, "_PackedFunction"]
    sources: list[tuple[list[str], Source]]  # in memory, each with all of its names
    overlaps: list[Overlap]
    options: Options
    pipeline: Any

    @classmethod
    def of(cls, module: Module, entry: str) -> Self:
        """It has its own copy of the weights, which later updates leave alone."""
        if module.options.mesh is not None and module.options.mesh._ranks is not None:
            problem = "a program on a mesh of ranks cannot leave its process"
            raise UnsupportedError(problem, fix="save it, and load the file on each rank")
        functions, sources = dict(module.written(entry, _PackedFunction.of)), module.weights.sources
        return cls(functions, sources.copies(), sources.overlaps, module.options, module.pipeline)

    def unpacked(self) -> Module:
        weights = WeightStore(SourceWeights.of(self.sources, self.overlaps))
        functions = {name: packed.unpacked() for name, packed in self.functions.items()}
        return Module(self.options, weights, functions, self.pipeline)


@dataclass(frozen=True)
class _PackedFunction:
    description: str  # the graph and the signature, as JSON
    parameters: type[Parameters]
    result: Any  # a `_Template`, or else as in a file

    @classmethod
    def of(cls, function: Function) -> Self:
        count, assemble = len(function.graph.outputs), function.assemble
        return cls(
            json.dumps([write_graph(function.graph), write_signature(function.signature)]),
            type(function.signature.parameters),
            _Template.of(marked_result(assemble, count)) or write_result(assemble, count),
        )

    def unpacked(self) -> Function:
        stored_graph, stored_signature = json.loads(self.description)
        graph = read_graph(stored_graph)
        signature = read_signature(stored_signature, graph)
        signature.parameters = self.parameters(**vars(signature.parameters))
        assemble: Assembler = self.result
        if not isinstance(self.result, _Template):
            assemble = read_result(self.result, len(graph.outputs))
        return Function(graph, signature, assemble)


@dataclass(frozen=True)
class _Template:
    """A pickled result with holes for the outputs. Each call loads it with its own."""

    data: bytes
    classes: list[type]  # left to the outer pickler, which may send them by value as Dask's does

    @staticmethod
    def of(marked: Any) -> "_Template | None":
        """None if the result cannot be pickled, as when its class is defined in a function."""
        stream, classes = io.BytesIO(), list[type]()

        class Pickler(pickle.Pickler):
            def persistent_id(self, part: Any) -> tuple[str, int] | None:
                if isinstance(part, np.ndarray):
                    return "tensor", int(part) - FIRST_MARK
                if type(part) is int and part >= FIRST_MARK:
                    return "size", part - FIRST_MARK
                if isinstance(part, type):
                    classes.append(part)
                    return "class", len(classes) - 1
                return None

        with suppress(AttributeError, TypeError, pickle.PicklingError):
            Pickler(stream).dump(marked)
            pickle.dumps(classes)
            return _Template(stream.getvalue(), classes)
        return None

    def __call__(self, outputs: Sequence[Any]) -> Any:
        return _Filler(self, outputs).load()


class _Filler(pickle.Unpickler):
    def __init__(self, template: _Template, outputs: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(template.data))
        self._classes, self._outputs = template.classes, outputs

    def persistent_load(self, hole: tuple[str, int]) -> Any:
        kind, number = hole
        if kind == "class":
            return self._classes[number]
        return int(self._outputs[number]) if kind == "size" else self._outputs[number]
