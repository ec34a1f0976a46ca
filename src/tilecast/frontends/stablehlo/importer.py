"""Walks a function of a module, and builds the same computation in the IR. Calls are inlined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxlib.mlir import ir

from tilecast.errors import ShapeError, UnsupportedError
from tilecast.frontends.stablehlo.attributes import dtype_of, is_complex, part_dtype, shape_of
from tilecast.frontends.stablehlo.constants import Constants
from tilecast.frontends.stablehlo.origins import origin_of
from tilecast.frontends.stablehlo.shapes import ShapeSolver, Tie
from tilecast.frontends.stablehlo.size_arguments import own_size, size_effects
from tilecast.frontends.stablehlo.survey import survey
from tilecast.frontends.stablehlo.translations.complex_ops import with_complex_numbers
from tilecast.frontends.stablehlo.translations.registry import (
    MlirOp,
    callee_of,
    translation_of,
)
from tilecast.frontends.stablehlo.values import flat, nested, tensor_types
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Origin, Value, originating_from, with_sizes
from tilecast.ir.sizes import Size, substitute, symbols_in
from tilecast.library.complex_numbers import Complex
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
    for result in list(block.operations)[-1].operands:
        for type_ in tensor_types(result.type):
            dtype_of(type_)  # refuses what a call cannot give
    owned = enumerate(map(own_size, arguments.inputs))
    sizes = {at: size for at, size in owned if size is not None}
    while True:
        importer = MlirImporter(functions, {arguments.inputs[at]: sizes[at] for at in sizes})
        try:
            results = importer.run_flat(block, arguments.outputs)
        except Tie as tie:
            arguments = with_sizes(arguments, tie.values)
            sizes = {at: substitute(size, tie.values) for at, size in sizes.items()}
        else:
            return importer.finished(arguments.inputs, results)


class MlirImporter:
    def __init__(self, functions: dict[str, ir.OpView], scalars: Mapping[Value, Size]) -> None:
        """`scalars` are the inputs that may be used as sizes, with the size that each would be."""
        self.functions, self.constants = functions, Constants()
        self.shapes = ShapeSolver(self.constants.weights, scalars)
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

    def run_flat(self, block: ir.Block, tensors: Sequence[Value]) -> list[Value]:
        """It takes and gives real tensors, as `flat` lists them."""
        return flat(self.run(block, nested((own.type for own in block.arguments), tensors)))

    def finished(self, inputs: tuple[Value, ...], results: Sequence[Value]) -> Translated:
        """A guard on the value of an argument can be checked only once a call has read that."""
        shapes = self.shapes
        early = [it for it in shapes.guards if symbols_in(it.margin).isdisjoint(shapes.from_values)]
        late = [guard for guard in shapes.guards if guard not in early]
        graph = Graph(inputs, tuple(results), tuple(size_effects(shapes.used_as_sizes, late)))
        return Translated(graph, self.constants.weights, early)

    def _apply(self, operation: ir.OpView, operands: list[Any], origin: Origin) -> list[Any]:
        if (callee := callee_of(operation)) is not None:
            outer, self._caller = self._caller, origin
            results = self.run(body_of(self.functions[callee]), operands)
            self._caller = outer
            return results
        types = [result.type for result in operation.results]
        if types and all(map(_is_empty, types)):
            return [*map(_empty, types)]
        wrapped = MlirOp(operation, self)
        translation = translation_of(wrapped.name)
        assert translation is not None
        if any(map(is_complex, types)) or any(isinstance(x, Complex) for x in operands):
            given = with_complex_numbers(wrapped, translation, operands)
        else:
            given = translation(wrapped, *operands)
        return [*map(self._as_declared, given if isinstance(given, list) else [given], types)]

    def _as_declared(self, result: Any, type_: ir.Type) -> Any:
        if isinstance(result, Complex):
            return Complex(*(self._as_declared(part, type_) for part in result.parts))
        if not isinstance(result, Value):
            return result
        return self.shapes.conformed(ops.cast(result, part_dtype(type_)), shape_of(type_))


def _is_empty(type_: ir.Type) -> bool:
    return isinstance(type_, ir.RankedTensorType) and type_.has_static_shape and 0 in type_.shape


def _empty(type_: ir.Type) -> Value | Complex:
    tensor = ops.broadcast(ops.constant(0, part_dtype(type_)), type_.shape)
    return Complex.of(tensor) if is_complex(type_) else tensor
