"""Loops and branches. StableHLO's regions read outer values, and the IR's get those as operands."""

from collections.abc import Sequence
from typing import Any

from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I32
from tilecast.ir.graph import Graph, Value, ancestors, inlined
from tilecast.ir.ops.sources import parameters


@translates("while")
def loop(op: MlirOp, *operands: Value) -> list[Value]:
    """JAX also carries what never changes, such as weights, which would hide them."""
    condition, body = _blocks(op)
    returned = list(body.operations)[-1].operands
    changing = [at for at, own in enumerate(body.arguments) if returned[at] != own]
    boundary = _boundary()
    carried = parameters(operands[at].type for at in changing)
    inside = _replaced(operands, changing, carried)
    flag, following = (op.importer.run(block, inside) for block in (condition, body))
    following = [op.shapes.conformed(following[at], operands[at].shape) for at in changing]
    shared, regions = _closed(boundary, carried, [flag, following])
    results = ops.While(*regions).apply(*(operands[at] for at in changing), *shared)
    return _replaced(operands, changing, results)


@translates("case", "if")
def branch(op: MlirOp, selector: Value) -> list[Value]:
    boundary = _boundary()
    branches = [op.importer.run(block, ()) for block in _blocks(op)]
    if not branches[0]:
        return []
    shapes = [it.shape for it in branches[0]]
    branches = [[*map(op.shapes.conformed, results, shapes)] for results in branches]
    shared, regions = _closed(boundary, (), branches)
    number = selector if selector.dtype == I32 else ops.cast(~selector, I32)
    return list(ops.Case(tuple(regions)).apply(number, *shared))


def _blocks(op: MlirOp) -> list[Any]:
    return [region.blocks[0] for region in op.mlir.regions]


def _boundary() -> int:
    """Nodes born before this lie outside the regions that are built next."""
    return ops.constant(0, I32).node.birth


def _closed(
    boundary: int, carried: Sequence[Value], results: Sequence[Sequence[Value]]
) -> tuple[list[Value], list[Graph]]:
    """The outer values that any of the results need, and for each group of results its region."""

    def is_outer(value: Value) -> bool:
        if isinstance(value.op, ops.Constant | ops.Iota):
            return False
        return value.node.birth < boundary or isinstance(value.op, ops.Weight)

    outputs = [it for group in results for it in group]
    inner = ancestors(outputs, until=is_outer)
    read = (*(operand for node in inner for operand in node.operands), *outputs)
    shared = list(dict.fromkeys(filter(is_outer, read)))
    open_ = (*carried, *shared)
    regions = []
    for group in results:
        inputs = parameters(it.type for it in open_)
        regions.append(Graph(inputs, inlined(Graph(open_, tuple(group)), inputs)))
    return shared, regions


def _replaced(values: Sequence[Value], places: Sequence[int], new: Sequence[Value]) -> list[Value]:
    by_place = dict(zip(places, new, strict=True))
    return [by_place.get(at, value) for at, value in enumerate(values)]
