"""Steps that a pass adds to a graph that is already fused."""

from collections.abc import Callable

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Value
from tilecast.ir.ops.sources import parameters


def step_of(compute: Callable[..., Value], *operands: Value) -> Value:
    """One kernel that gives `compute(*operands)`."""
    inputs = parameters(operand.type for operand in operands)
    return ops.Fused(Graph(inputs, (compute(*inputs),)))(*operands)


def copy_of(x: Value) -> Value:
    """A copy in memory of its own."""
    return step_of(lambda x: ops.elementwise("copy", x), x)
