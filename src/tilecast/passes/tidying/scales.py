"""Folds the scale and shift of each output channel, as in batch norm, into a convolution."""

from collections.abc import Sequence

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, F64
from tilecast.ir.graph import Graph, Node, Value, originating_from, readers_in, rebuild
from tilecast.passes.static import is_static


@compiler_pass
def fold_scales(graph: Graph) -> Graph:
    readers = readers_in(graph)
    chains = {steps[-1]: (node, steps) for node in graph.nodes if (steps := _chain(node, readers))}
    rebuilt: dict[Value, Value] = {}

    def fold(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        rebuilt.update(zip(node.operands, operands, strict=True))
        return [_folded(*chains[node], rebuilt)] if node in chains else None

    return rebuild(graph, fold)


def _chain(node: Node, readers: dict[Value, list[Node | None]]) -> list[Node]:
    """The steps after a convolution that fold into it. Nothing else may need their operands."""
    is_foldable = isinstance(node.op, ops.Convolution) and node.result.dtype in (F32, F64)
    if not is_foldable or not is_static(node.operands[1]):
        return []
    steps: list[Node] = []
    value = node.result
    while len(readers[value]) == 1 and (step := readers[value][0]) and _is_affine(step, value):
        steps.append(step)
        value = step.result
    return steps if any(step.op.name == "multiply" for step in steps) else []


def _is_affine(step: Node, x: Value) -> bool:
    if isinstance(step.op, ops.Reshape):  # only another spelling of the sizes
        return (step.result.rank, step.result.shape[-1]) == (x.rank, x.shape[-1])
    subtracts_from_x = step.op.name == "subtract" and step.operands[0] is x
    if step.op.name not in ("add", "multiply") and not subtracts_from_x:
        return False
    other = _other(step, x)
    per_channel = all(size == 1 for size in other.shape[:-1])
    return per_channel and step.result.shape == x.shape and is_static(other)


def _other(step: Node, x: Value) -> Value:
    first, second = step.operands
    return second if first is x else first


def _folded(convolution: Node, steps: list[Node], rebuilt: dict[Value, Value]) -> Value:
    x, filters = (rebuilt[operand] for operand in convolution.operands)
    value = convolution.result
    with originating_from(convolution.origin):
        shift = ops.constant(0, value.dtype)
        for step in steps:
            if isinstance(step.op, ops.Elementwise):
                other = rebuilt[_other(step, value)]
                other = ops.reshape(other, other.shape[-1:])
                shift = step.op(shift, other)
                filters = filters * other if step.op.name == "multiply" else filters
            value = step.result
        return ops.reshape(convolution.op(x, filters), value.shape) + shift
