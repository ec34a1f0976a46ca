"""Moves a step into the kernel that produces what it reads, while that is still at hand."""

from collections.abc import Callable, Sequence

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, rebuild
from tilecast.ir.storage import body_of, unshaped


@compiler_pass
def absorb(graph: Graph, can_absorb: Callable[[Node, Node], bool]) -> Graph:
    """For a fused graph. `can_absorb` gets a producer, and a step that reads only it and weights.

    The producer then has that step's result as its last, after its own if still read.
    """
    steps = [node for node in graph.nodes if isinstance(node.op, ops.Fused)]
    reads = [(operand, step) for step in steps for operand in step.operands]
    followers: dict[Node, Node] = {}
    moved: set[Node] = set()
    effects = {effect.node for effect in graph.effects}
    for step in steps:
        producer = _only_producer(step)
        is_free = producer not in moved and producer not in followers
        if producer and is_free and step not in effects and can_absorb(producer, step):
            followers[producer] = step
            moved.add(step)
    still_read = {unshaped(it).node for it, step in reads if step not in moved}
    still_read |= {unshaped(root).node for root in graph.roots}
    absorbed: dict[Node, Value] = {}

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if node in absorbed:
            return [absorbed[node]]
        if node not in followers:
            return None
        body, weights = _joined(body_of(node), followers[node], node in still_read)
        results = ops.Fused(body).apply(*operands, *weights)
        absorbed[followers[node]] = results[-1]
        return results[:1] if node in still_read else node.results  # which nothing will read

    return rebuild(graph, change)


def _only_producer(step: Node) -> Node | None:
    computed = [unshaped(it).node for it in step.operands if not isinstance(it.op, ops.Weight)]
    if len(computed) != 1 or not isinstance(computed[0].op, ops.Fused):
        return None
    return computed[0] if len(computed[0].results) == len(step.results) == 1 else None


def _joined(first: Graph, follower: Node, keeps_own: bool) -> tuple[Graph, list[Value]]:
    """The body for both, and the weights that it takes after the producer's operands."""
    second, weights, parameters = body_of(follower), list[Value](), list(first.inputs)
    given = dict(zip(second.inputs, follower.operands, strict=True))

    def connect(node: Node, _: Sequence[Value]) -> Sequence[Value] | None:
        if (operand := given.get(node.result)) is None:
            return None
        if not isinstance(operand.op, ops.Weight):
            return [ops.reshape(first.outputs[0], operand.shape)]
        weights.append(operand)
        parameters.append(ops.Input(f"in{len(parameters)}", operand.dtype, operand.shape)())
        return parameters[-1:]

    outputs = rebuild(second, connect).outputs
    return Graph(tuple(parameters), first.outputs + outputs if keeps_own else outputs), weights
