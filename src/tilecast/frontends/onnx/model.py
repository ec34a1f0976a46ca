"""Imports a whole model, again and again until its inputs' sizes are settled."""

from collections.abc import Mapping

from tilecast.errors import Error, ShapeError, UnsupportedError
from tilecast.frontends.bound_weights import bound_weights
from tilecast.frontends.onnx.importer import OnnxImporter
from tilecast.frontends.onnx.inputs import arrays_for, example_of, inputs_of, slots_for
from tilecast.frontends.onnx.opened import OnnxModel
from tilecast.frontends.onnx.remembering import Translated
from tilecast.frontends.onnx.survey import survey
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Value, with_sizes
from tilecast.runtime.signature import all_guards_of
from tilecast.runtime.weights.overlaps import unshared


def translate_model(model: OnnxModel, inputs: object, weights: object) -> Translated:
    """With an example, a model that cannot be compiled for all sizes is compiled for its sizes."""
    try:
        survey(model.proto)
        types = inputs_of(model.proto.graph)
        bound = arrays_for(types, bound_weights(weights, [*types]))
        types = {name: type_ for name, type_ in types.items() if name not in bound}
        example = example_of(types, inputs)
        stored = model.tensors.read_all(model.proto.graph.initializer) | unshared(bound)
        try:
            translated = _translate(model, stored, slots_for(types, example), example)
            if example.keys() == types.keys():
                translated.signature.bind((), example)
            return translated
        except Error:
            if not example:
                raise
        return _translate(model, stored, slots_for(types, example, is_fixed=True), example)
    except Error as error:
        raise type(error)(
            error.problem, at=error.at or model.name, fix=error.fix
        ) from error.__cause__


def _translate(
    model: OnnxModel,
    stored: Mapping[str, Array],
    slots: tuple[Value, ...],
    example: Mapping[str, Array],
) -> Translated:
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
    kept = {name: model.tensors.place_of(array) or array for name, array in weights.items()}
    guards = [*dict.fromkeys(importer.shapes.guards)]
    return Translated(graph, guards, kept, model.tensors.identities())
