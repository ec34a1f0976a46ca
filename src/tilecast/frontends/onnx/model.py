"""Imports a whole model, again and again until its inputs' sizes are settled."""

from collections.abc import Mapping

from tilecast.errors import Error, ShapeError, UnsupportedError
from tilecast.frontends.bound_weights import bound_weights
from tilecast.frontends.onnx.importer import OnnxImporter
from tilecast.frontends.onnx.inputs import arrays_for, example_of, inputs_of, slots_for
from tilecast.frontends.onnx.sources import OnnxModel
from tilecast.frontends.onnx.survey import survey
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Value, with_sizes
from tilecast.ir.ops.sources import label_of
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Signature, all_guards_of
from tilecast.runtime.weights.overlaps import unshared


def import_model(model: OnnxModel, inputs: object, weights: object) -> ImportedModel:
    """With an example, a model that cannot be compiled for all sizes is compiled for its sizes."""
    try:
        survey(model.proto)
        types = inputs_of(model.proto.graph)
        bound = arrays_for(types, bound_weights(weights, [*types]))
        types = {name: type_ for name, type_ in types.items() if name not in bound}
        example = example_of(types, inputs)
        stored = {
            tensor.name: model.tensors.read(tensor) for tensor in model.proto.graph.initializer
        }
        stored = unshared(stored | bound)
        try:
            imported = _import(model, stored, slots_for(types, example), example)
            if example.keys() == types.keys():
                imported.signature.bind((), example)
            return imported
        except Error:
            if not example:
                raise
        return _import(model, stored, slots_for(types, example, is_fixed=True), example)
    except Error as error:
        raise type(error)(
            error.problem, at=error.at or model.name, fix=error.fix
        ) from error.__cause__


def _import(
    model: OnnxModel,
    stored: Mapping[str, Array],
    slots: tuple[Value, ...],
    example: Mapping[str, Array],
) -> ImportedModel:
    while True:
        importer = OnnxImporter(model, slots, example)
        try:
            outputs = importer.run_model(stored)
        except (ShapeError, UnsupportedError):
            if not importer.shapes.ties:
                raise
        if not importer.shapes.ties:
            break
        slots = with_sizes(Graph(slots, ()), importer.shapes.ties).inputs

    graph = Graph(slots, tuple(outputs), tuple(importer.shapes.effects))
    graph, weights = importer.constants.settled(graph)
    for guard in all_guards_of(graph):
        if isinstance(guard.margin, int) and guard.margin < 0:
            raise ShapeError(f"the model needs {guard.requirement}")
    tensors = {label_of(slot): slot.type for slot in graph.inputs}
    guards = [*dict.fromkeys(importer.shapes.guards)]
    signature = Signature(Parameters(tuple(tensors)), tensors, {}, guards)
    return ImportedModel(graph, weights, signature, tuple)
