"""Which values of a fused graph are other names for the same memory."""

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value


def unshaped(value: Value) -> Value:
    """A reshape outside a kernel is another name for its operand."""
    while isinstance(value.op, ops.Reshape):
        (value,) = value.operands
    return value


def written_operand(step: Node) -> int | None:
    """The position of the operand that a step changes in place, and gives as its result."""
    if not isinstance(step.op, ops.Fused):
        return None
    result = step.op.body.outputs[0]
    return step.op.body.inputs.index(result.operands[0]) if isinstance(result.op, ops.Put) else None


def storage_of(value: Value) -> Value:
    """The value for which this one's memory was set aside."""
    value = unshaped(value)
    while (at := written_operand(value.node)) is not None:
        value = unshaped(value.operands[at])
    return value


def body_of(step: Node) -> Graph:
    assert isinstance(step.op, ops.Fused)
    return step.op.body
