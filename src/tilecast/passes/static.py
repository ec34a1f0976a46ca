"""Static values follow from weights and constants alone, so they can be computed before a call."""

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Pointwise, Value
from tilecast.ir.ops.host import HostOp
from tilecast.ir.sizes import symbols_in


def is_static(value: Value) -> bool:
    pending, seen = [value], {value}
    while pending:
        node = pending.pop().node
        if not _stays_static(node):
            return False
        pending += set(node.operands) - seen
        seen.update(node.operands)
    return True


def static_values(graph: Graph) -> set[Value]:
    found: set[Value] = set()
    for node in graph.nodes:
        if found.issuperset(node.operands) and _stays_static(node):
            found.update(node.results)
    return found


def _stays_static(node: Node) -> bool:
    """Whether its results are static if its operands are."""
    if not node.operands:
        return isinstance(node.op, ops.Weight | ops.Constant)
    if isinstance(node.op, HostOp | ops.Assert):  # it may have an effect
        return False
    if node.op.regions:  # NumPy would take those one element at a time
        return False
    attributes = node.op.attributes().values()
    if symbols_in(*attributes, *(size for result in node.results for size in result.shape)):
        return False
    # An outer sum or product would be stored far larger than what it is made of.
    grows = all(operand.shape != node.results[0].shape for operand in node.operands)
    return not (isinstance(node.op, Pointwise) and grows)
