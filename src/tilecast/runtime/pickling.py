"""A model as values that `pickle` can carry: all that its file would hold, and a little more.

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
from tilecast.ir.dtypes import Array
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.model import Assembler, Model
from tilecast.runtime.options import Options
from tilecast.runtime.tcast.graphs import read_graph, write_graph
from tilecast.runtime.tcast.results import FIRST_MARK, marked_result, read_result, write_result
from tilecast.runtime.tcast.signatures import read_signature, write_signature
from tilecast.runtime.weights.overlaps import Overlap
from tilecast.runtime.weights.sources import SourceWeights


@dataclass(frozen=True)
class PackedModel:
    description: str  # the graph and the signature, as JSON
    parameters: type[Parameters]
    result: Any  # a `_Template`, or else as in a file
    tensors: list[tuple[list[str], Array]]  # each with all of its names
    overlaps: list[Overlap]
    options: Options

    @classmethod
    def of(cls, model: Model) -> Self:
        """It has its own copy of the weights, which later updates leave alone."""
        if model.options.mesh is not None and model.options.mesh._ranks is not None:
            problem = "a program on a mesh of ranks cannot leave its process"
            raise UnsupportedError(problem, fix="save it, and load the file on each rank")
        count = len(model.graph.outputs)
        return cls(
            json.dumps([write_graph(model.graph), write_signature(model.signature)]),
            type(model.signature.parameters),
            _Template.of(marked_result(model.assemble, count))
            or write_result(model.assemble, count),
            model.weights.copies(),
            model.weights.overlaps,
            model.options,
        )

    def unpacked(self) -> Model:
        stored_graph, stored_signature = json.loads(self.description)
        graph = read_graph(stored_graph)
        signature = read_signature(stored_signature, graph)
        signature.parameters = self.parameters(**vars(signature.parameters))
        assemble: Assembler = self.result
        if not isinstance(self.result, _Template):
            assemble = read_result(self.result, len(graph.outputs))
        weights = SourceWeights.of(self.tensors, self.overlaps)
        return Model(graph, signature, assemble, weights, self.options)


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
