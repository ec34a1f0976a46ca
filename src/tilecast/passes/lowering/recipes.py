"""Moves the work that depends only on weights out of the call."""

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Pointwise, Value
from tilecast.ir.ops.sources import weight_names
from tilecast.ir.sizes import symbols_in


def extract_recipes(graph: Graph) -> tuple[Graph, dict[str, Graph]]:
    """The graph on prepared weights, and for each of those its recipe over the source weights."""
    prepared: set[Value] = set()
    for node in graph.nodes:
        if _is_preparable(node, prepared):
            prepared.update(node.results)

    recipes: dict[str, Graph] = {}
    rebuilt: dict[Value, Value] = {parameter: parameter for parameter in graph.inputs}

    def use(value: Value) -> Value:
        if value in rebuilt:
            return rebuilt[value]
        if isinstance(value.op, ops.Constant | ops.Broadcast):  # costs nothing in a kernel
            rebuilt[value] = value.node.with_operands([*map(use, value.operands)]).result
        else:
            recipe = Graph((), (value,))
            label = f"{'+'.join(weight_names(recipe))}#{len(recipes)}"
            recipes[label] = recipe
            rebuilt[value] = ops.Weight(label, value.dtype, value.shape)()
        return rebuilt[value]

    for node in graph.nodes:
        if node.results[0] not in prepared and not isinstance(node.op, ops.Input):
            copy = node.with_operands([use(operand) for operand in node.operands])
            rebuilt.update(zip(node.results, copy.results, strict=True))
    return Graph(graph.inputs, tuple(map(use, graph.outputs))), recipes


def is_static(value: Value) -> bool:
    """Whether `value` follows from weights and constants alone, and so can be a recipe."""
    pending, seen = [value], {value}
    while pending:
        node = pending.pop().node
        if not _is_preparable(node, set(node.operands)):
            return False
        pending += set(node.operands) - seen
        seen.update(node.operands)
    return True


def _is_preparable(node: Node, prepared: set[Value]) -> bool:
    if isinstance(node.op, ops.Weight | ops.Constant):
        return True
    if not node.operands or not prepared.issuperset(node.operands):
        return False
    if node.op.regions:  # NumPy would take those one element at a time
        return False
    attributes = node.op.attributes().values()
    if symbols_in(*attributes, *(size for it in node.results for size in it.shape)):
        return False
    # An outer sum or product would be stored far larger than what it is made of.
    grows = all(it.shape != node.results[0].shape for it in node.operands)
    return not (isinstance(node.op, Pointwise) and grows)
