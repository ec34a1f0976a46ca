"""Lets the passes see into loops and branches."""

from collections.abc import Callable, Sequence

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, ancestors, inlined, rebuild
from tilecast.ir.ops.sources import parameters
from tilecast.passes.pattern import Pattern, scalar_of
from tilecast.passes.static import is_static

_MOST_LAYERS = 256
_MOST_UNROLLED_NODES = 200_000
_COUNTER = Pattern("counter")


def control_in(graph: Graph) -> Node | None:
    return next((node for node in graph.nodes if isinstance(node.op, ops.Control)), None)


@compiler_pass
def open_regions(graph: Graph, optimise: Callable[[Graph], Graph]) -> Graph:
    """Weights move into the regions that read them, and each region is optimised.

    A loop over a stack of layers is then unrolled, so that each layer's weights are packed once.
    """

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not isinstance(op := node.op, ops.Control):
            return None
        own, shared = operands[: op.own_operands], operands[op.own_operands :]
        weights = set(filter(is_static, shared))
        op = op.with_regions(lambda region: optimise(_with_weights(region, shared, weights)))
        shared = [it for it in shared if it not in weights]
        if isinstance(op, ops.While) and (count := _layer_count(op, own)):
            for _ in range(count):
                own = inlined(op.body, [*own, *shared])
            return own
        return op.apply(*own, *shared)

    return rebuild(graph, change)


def _with_weights(region: Graph, shared: Sequence[Value], weights: set[Value]) -> Graph:
    carried = region.inputs[: len(region.inputs) - len(shared)]
    inputs = parameters(it.type for it in (*carried, *shared) if it not in weights)
    fresh = iter(inputs)
    arguments = [it if it in weights else next(fresh) for it in (*carried, *shared)]
    return Graph(inputs, inlined(region, arguments))


def _layer_count(loop: ops.While, starts: Sequence[Value]) -> int:
    """How often it runs, if it counts through a stack of matrices among the weights. Else 0."""
    (flag,) = loop.condition.outputs
    if flag.op.name != "less" or flag.operands[0] not in loop.condition.inputs[: len(starts)]:
        return 0
    at = loop.condition.inputs.index(flag.operands[0])
    counter, start, stop = loop.body.inputs[at], scalar_of(starts[at]), scalar_of(flag.operands[1])
    counts = next((_COUNTER + 1).matches(loop.body.outputs[at], {"counter": counter}), None)
    if not counts or not isinstance(start, int) or stop is None:
        return 0
    count = stop - start
    is_short = 0 < count <= _MOST_LAYERS and count * len(loop.body.nodes) <= _MOST_UNROLLED_NODES
    return count if is_short and any(_picks_layer(node, counter) for node in loop.body.nodes) else 0


def _picks_layer(node: Node, counter: Value) -> bool:
    if not isinstance(node.op, ops.Gather) or node.operands[0].rank < 3:
        return False
    table, *indices = node.operands
    inputs = [it for it in ancestors(indices) if isinstance(it.op, ops.Input)]
    return inputs == [counter.node] and is_static(table)
