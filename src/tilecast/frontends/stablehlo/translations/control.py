"""Loops and branches. StableHLO's regions read outer values, and the IR's get those as operands."""

from collections.abc import Sequence
from typing import Any

from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.frontends.stablehlo.values import flat, nested
from tilecast.ir import ops
from tilecast.ir.dtypes import I32
from tilecast.ir.graph import Value
from tilecast.ir.ops.sources import parameters
from tilecast.library.regions import boundary, closed


@translates("while")
def loop(op: MlirOp, *given: Any) -> list[Any]:
    """JAX also carries what never changes, such as weights, which would hide them."""
    condition, body = _blocks(op)
    operands, returned = flat(given), list(body.operations)[-1].operands
    changes = [
        own != following
        for own, following, value in zip(body.arguments, returned, given, strict=True)
        for _ in flat([value])
    ]
    changing = [at for at, does_change in enumerate(changes) if does_change]
    outside = boundary()
    carried = parameters(operands[at].type for at in changing)
    inside = _replaced(operands, changing, carried)
    flag, following = (op.importer.run_flat(block, inside) for block in (condition, body))
    following = [op.shapes.conformed(following[at], operands[at].shape) for at in changing]
    shared, regions = closed(outside, carried, [flag, following])
    results = ops.While(*regions).apply(*(operands[at] for at in changing), *shared)
    return _results(op, _replaced(operands, changing, results))


@translates("case", "if")
def branch(op: MlirOp, selector: Value) -> list[Any]:
    outside = boundary()
    branches = [op.importer.run_flat(block, ()) for block in _blocks(op)]
    if not branches[0]:
        return []
    shapes = [it.shape for it in branches[0]]
    branches = [[*map(op.shapes.conformed, results, shapes)] for results in branches]
    shared, regions = closed(outside, (), branches)
    number = selector if selector.dtype == I32 else ops.cast(~selector, I32)
    return _results(op, ops.Case(tuple(regions)).apply(number, *shared))


def _results(op: MlirOp, tensors: Sequence[Value]) -> list[Any]:
    return nested((result.type for result in op.mlir.results), tensors)


def _blocks(op: MlirOp) -> list[Any]:
    return [region.blocks[0] for region in op.mlir.regions]


def _replaced(values: Sequence[Value], places: Sequence[int], new: Sequence[Value]) -> list[Value]:
    by_place = dict(zip(places, new, strict=True))
    return [by_place.get(at, value) for at, value in enumerate(values)]
