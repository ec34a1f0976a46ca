"""Loops and branches. StableHLO's regions read outer values, and the IR's get those as operands."""

from collections.abc import Sequence
from typing import Any

from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I32
from tilecast.ir.graph import Value
from tilecast.ir.ops.sources import parameters
from tilecast.library.regions import boundary, closed


@translates("while")
def loop(op: MlirOp, *operands: Value) -> list[Value]:
    """JAX also carries what never changes, such as weights, which would hide them."""
    condition, body = _blocks(op)
    returned = list(body.operations)[-1].operands
    changing = [at for at, own in enumerate(body.arguments) if returned[at] != own]
    outside = boundary()
    carried = parameters(operands[at].type for at in changing)
    inside = _replaced(operands, changing, carried)
    flag, following = (op.importer.run(block, inside) for block in (condition, body))
    following = [op.shapes.conformed(following[at], operands[at].shape) for at in changing]
    shared, regions = closed(outside, carried, [flag, following])
    results = ops.While(*regions).apply(*(operands[at] for at in changing), *shared)
    return _replaced(operands, changing, results)


@translates("case", "if")
def branch(op: MlirOp, selector: Value) -> list[Value]:
    outside = boundary()
    branches = [op.importer.run(block, ()) for block in _blocks(op)]
    if not branches[0]:
        return []
    shapes = [it.shape for it in branches[0]]
    branches = [[*map(op.shapes.conformed, results, shapes)] for results in branches]
    shared, regions = closed(outside, (), branches)
    number = selector if selector.dtype == I32 else ops.cast(~selector, I32)
    return list(ops.Case(tuple(regions)).apply(number, *shared))


def _blocks(op: MlirOp) -> list[Any]:
    return [region.blocks[0] for region in op.mlir.regions]


def _replaced(values: Sequence[Value], places: Sequence[int], new: Sequence[Value]) -> list[Value]:
    by_place = dict(zip(places, new, strict=True))
    return [by_place.get(at, value) for at, value in enumerate(values)]
