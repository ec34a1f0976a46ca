"""Walks a model's graph, and builds the same computation in the IR. Functions are inlined."""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from tilecast.errors import Error, ModelError, UnsupportedError, first_line
from tilecast.frontends.onnx.constants import Constants
from tilecast.frontends.onnx.functions import callee_of, functions_of, name_of
from tilecast.frontends.onnx.opened import OnnxModel
from tilecast.frontends.onnx.ordering import Body, schedule_of
from tilecast.frontends.onnx.origins import origin_of
from tilecast.frontends.onnx.reading import opsets_of
from tilecast.frontends.onnx.shapes import ShapeSolver
from tilecast.frontends.onnx.tensors import NIBBLES
from tilecast.frontends.onnx.translations import translation_of
from tilecast.frontends.onnx.translations.registry import OnnxOp
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Origin, Value, originating_from, require
from tilecast.ir.ops.found_sizes import collecting_effects
from tilecast.ir.ops.sources import label_of
from tilecast.ir.sizes import Symbol, as_symbol
from tilecast.runtime.tcast.graphs import MOST_AXES

_MOST_BYTES = 2**48  # of one tensor; far from where addresses would overflow
_FINDS_SIZES = {"NonZero", "Compress", "Unique"}
_TAKES_NIBBLES = {"DequantizeLinear", "com.microsoft.GatherBlockQuantized"}
# What a translation raises for operands or attributes that the standard does not allow.
_MISFITS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function can see."""

    values: ChainMap[str, Value | None]
    opset: int
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # of the caller
    caller: Origin = field(default_factory=Origin)


class OnnxImporter:
    def __init__(
        self, model: OnnxModel, inputs: Sequence[Value], example: Mapping[str, Array]
    ) -> None:
        self.model, self.constants, self._inputs = model, Constants(), inputs
        symbols = [own for slot in inputs for own in map(as_symbol, slot.shape) if own]
        self.shapes = ShapeSolver(self.constants, [*dict.fromkeys(symbols)])
        self.example_sizes: dict[Symbol, int] = {
            own: size
            for slot in inputs
            if label_of(slot) in example
            for own, size in zip(
                map(as_symbol, slot.shape), example[label_of(slot)].shape, strict=True
            )
            if own
        }
        self.nibbles: set[Value] = set()  # stored with 4 bits, and held with 8
        self.turns: list[Value] = []  # the counters of the loops around the current node
        self.draws = 0  # how many nodes have drawn random numbers
        self._functions = functions_of(model.proto)
        self._results: dict[object, list[Any]] = {}

    def run_model(self, stored: Mapping[str, Array]) -> list[Value]:
        """`stored` has the initializers, and the inputs that were bound."""
        graph = self.model.proto.graph
        values: dict[str, Value | None] = {label_of(slot): slot for slot in self._inputs}
        values |= {name: self.constants.initializer(name, array) for name, array in stored.items()}
        self._note_nibbles(graph, values)
        scope = Scope(ChainMap(values), opsets_of(self.model.proto.opset_import).get("", 1))
        with collecting_effects(self.shapes.effects):
            return self._run(graph, scope)

    def run_graph(self, graph: onnx.GraphProto, scope: Scope, *arguments: Value) -> list[Value]:
        require(len(graph.input) == len(arguments), "a subgraph has the wrong number of inputs")
        values: dict[str, Value | None] = {
            tensor.name: self.constants.initializer(tensor.name, self.model.tensors.read(tensor))
            for tensor in graph.initializer
        }
        self._note_nibbles(graph, values)
        values |= {slot.name: value for slot, value in zip(graph.input, arguments, strict=True)}
        return self._run(graph, replace(scope, values=scope.values.new_child(values)))

    def call(self, function: onnx.FunctionProto, op: OnnxOp) -> list[Value]:
        require(len(op.operands) <= len(function.input), f"{op.name} has too many operands")
        values = dict.fromkeys(function.input) | dict(
            zip(function.input, op.operands, strict=False)
        )
        attributes = {default.name: default for default in function.attribute_proto} | op.protos
        opset = opsets_of(function.opset_import).get("", op.opset)
        wanted = [name if op.wants(at) else "" for at, name in enumerate(function.output)]
        return self._run(function, Scope(ChainMap(values), opset, attributes, op.origin), wanted)

    def _note_nibbles(self, graph: onnx.GraphProto, values: Mapping[str, Any]) -> None:
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported", fix="make them dense")
        self.nibbles |= {values[own.name] for own in graph.initializer if own.data_type in NIBBLES}

    def _run(self, body: Body, scope: Scope, outputs: list[str] | None = None) -> list[Any]:
        schedule, values = schedule_of(body, outputs), scope.values
        if missing := sorted(map(repr, schedule.outer - values.keys())):
            raise ModelError(f"no node or input gives {', '.join(missing[:5])}")
        for node in schedule.nodes:
            origin = origin_of(node, scope.caller)
            operands = [values[name] if name else None for name in node.input]
            wanted = tuple(bool(name) and name in schedule.read for name in node.output)
            try:
                with originating_from(origin):
                    results = self._results_of(OnnxOp(node, operands, wanted, origin, scope, self))
            except Error as error:
                at = error.at or origin
                raise type(error)(error.problem, at=at, fix=error.fix) from error.__cause__
            except _MISFITS as error:
                problem = f"{name_of(node)} does not suit its operands or its attributes"
                raise ModelError(f"{problem} ({first_line(error)})", at=origin) from error
            values.update(zip(node.output, results, strict=False))
        return [values[name] if name else None for name in schedule.outputs]

    def _results_of(self, op: OnnxOp) -> list[Any]:
        """Equal nodes that find a size in their data are translated once, to find one size."""
        if op.name not in _FINDS_SIZES:
            return self._translate(op)
        attributes = tuple(proto.SerializeToString() for proto in op.protos.values())
        key = op.name, attributes, op.wanted, *op.operands
        if key not in self._results:
            self._results[key] = self._translate(op)
        return self._results[key]

    def _translate(self, op: OnnxOp) -> list[Any]:
        if self.nibbles.intersection(op.operands) and op.name not in _TAKES_NIBBLES:
            raise UnsupportedError(f"{op.name} does not take integers of 4 bits")
        if translation := translation_of(op.name):
            given = op.translated_by(translation)
        elif function := self._functions.get(callee_of(op.node)):
            given = self.call(function, op)
        else:
            given = op.by_definition()
        results = [*given] if isinstance(given, list | tuple) else [given]
        results += [None] * (len(op.wanted) - len(results))
        for at, result in enumerate(results):
            if op.wants(at):
                _check(result, f"output {at} of {op.name}")
        return results


def _check(result: Value | None, what: str) -> None:
    if result is None:
        raise UnsupportedError(f"{what} is not supported")
    numbers = [size for size in result.shape if isinstance(size, int)]
    require(min(numbers, default=0) >= 0, f"{what} would be {result.type}")
    nbytes = math.prod(filter(None, numbers), start=result.dtype.itemsize)
    if result.rank > MOST_AXES or nbytes > _MOST_BYTES:
        raise UnsupportedError(f"{what} would have over {MOST_AXES} axes, or over 256 TiB")
