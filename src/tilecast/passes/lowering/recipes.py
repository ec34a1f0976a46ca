"""Moves the work that depends only on weights out of the call."""

from collections.abc import Sequence
from functools import cache

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, rebuild
from tilecast.ir.ops.sources import weight_names
from tilecast.passes.static import static_values


@compiler_pass
def extract_recipes(graph: Graph) -> tuple[Graph, dict[str, Graph]]:
    """The graph on prepared weights, and for each of those its recipe over the source weights."""
    static = static_values(graph)
    recipes: dict[str, Graph] = {}

    @cache
    def prepared(value: Value) -> Value:
        if isinstance(value.op, ops.Constant | ops.Broadcast):  # costs nothing in a kernel
            return value.node.with_operands([*map(prepared, value.operands)]).result
        recipe = Graph((), (value,))
        label = f"{'+'.join(weight_names(recipe))}#{len(recipes)}"
        recipes[label] = recipe
        return ops.Weight(label, value.dtype, value.shape)()

    def read(old: Value, new: Value) -> Value:
        return prepared(old) if old in static else new

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.results[0] in static or isinstance(node.op, ops.Input):
            return node.results
        return node.with_operands([*map(read, node.operands, operands)]).results

    result = rebuild(graph, change)
    outputs = map(read, graph.outputs, result.outputs)
    effects = (effect for effect in result.effects if effect not in static)
    return Graph(graph.inputs, tuple(outputs), tuple(effects)), recipes
