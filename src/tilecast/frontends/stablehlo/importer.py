"""Walks a function of a module, and builds the same computation in the IR. Calls are inlined."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jaxlib.mlir import ir

from tilecast.errors import ShapeError, UnsupportedError
from tilecast.frontends.stablehlo.attributes import dtype_of, shape_of
from tilecast.frontends.stablehlo.constants import Constants
from tilecast.frontends.stablehlo.origins import origin_of
from tilecast.frontends.stablehlo.shapes import ShapeSolver, Tie
from tilecast.frontends.stablehlo.survey import survey
from tilecast.frontends.stablehlo.translations.registry import (
    MlirOp,
    callee_of,
    translation_of,
)
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Origin, Value, originating_from, with_sizes
from tilecast.runtime.signature import Guard


@dataclass(frozen=True)
class Translated:
    graph: Graph
    constants: dict[str, Array]
    guards: list[Guard]


def functions_of(module: ir.Module) -> dict[str, ir.OpView]:
    operations = [it.operation for it in module.body.operations]
    return {it.attributes["sym_name"].value: it for it in operations if it.name == "func.func"}


def body_of(function: ir.OpView) -> ir.Block:
    return function.regions[0].blocks[0]


def translate(module: ir.Module, function: str, arguments: Graph) -> Translated:
    """`arguments` makes the function's arguments from the inputs. Tuples are flat on both sides."""
    functions = functions_of(module)
    survey(functions, functions[function])
    block = body_of(functions[function])
    while True:
        importer, flat = MlirImporter(functions), iter(arguments.outputs)
        try:
            results = importer.run(block, [_nested(it.type, flat) for it in block.arguments])
        except Tie as tie:
            arguments = with_sizes(arguments, tie.values)
        else:
            graph = Graph(arguments.inputs, tuple(_flat(results)))
            return Translated(graph, importer.constants.weights, importer.shapes.guards)


class MlirImporter:
    def __init__(self, functions: dict[str, ir.OpView]) -> None:
        self.functions, self.constants = functions, Constants()
        self.shapes = ShapeSolver(self.constants.weights)
        self._values: dict[ir.Value, Any] = {}  # no call is recursive, so none disturbs another's
        self._caller = Origin()

    def run(self, block: ir.Block, arguments: Sequence[Any]) -> list[Any]:
        self._values.update(zip(block.arguments, arguments, strict=True))
        *body, terminator = (it.operation for it in block.operations)
        for operation in body:
            origin = origin_of(operation.location, self._caller)
            operands = [self._values[operand] for operand in operation.operands]
            try:
                with originating_from(origin):
                    results = self._apply(operation, operands, origin)
            except (ShapeError, UnsupportedError) as error:
                raise type(error)(error.problem, at=error.at or origin, fix=error.fix) from None
            self._values.update(zip(operation.results, results, strict=True))
        return [self._values[operand] for operand in terminator.operands]

    def _apply(self, operation: ir.OpView, operands: list[Any], origin: Origin) -> list[Any]:
        if (callee := callee_of(operation)) is not None:
            outer, self._caller = self._caller, origin
            results = self.run(body_of(self.functions[callee]), operands)
            self._caller = outer
            return results
        types = [result.type for result in operation.results]
        if types and all(map(_is_empty, types)):
            return [ops.broadcast(ops.constant(0, dtype_of(type_)), type_.shape) for type_ in types]
        wrapped = MlirOp(operation, self)
        translation = translation_of(wrapped.name)
        assert translation is not None
        given = translation(wrapped, *operands)
        return [*map(self._as_declared, given if isinstance(given, list) else [given], types)]

    def _as_declared(self, result: Any, type_: ir.Type) -> Any:
        if not isinstance(result, Value):
            return result
        return self.shapes.conformed(ops.cast(result, dtype_of(type_)), shape_of(type_))


def _is_empty(type_: ir.Type) -> bool:
    return isinstance(type_, ir.RankedTensorType) and type_.has_static_shape and 0 in type_.shape


def tensor_types(type_: ir.Type) -> list[ir.Type]:
    if not isinstance(type_, ir.TupleType):
        return [type_]
    return [it for at in range(type_.num_types) for it in tensor_types(type_.get_type(at))]


def _nested(type_: ir.Type, values: Iterator[Value]) -> Any:
    if not isinstance(type_, ir.TupleType):
        return next(values)
    return tuple(_nested(type_.get_type(at), values) for at in range(type_.num_types))


def _flat(results: Sequence[Any]) -> Iterator[Value]:
    for result in results:
        yield from _flat(result) if isinstance(result, tuple) else [result]
