"""Builds loops and branches from code that reads outer values, which regions get as operands."""

from collections.abc import Callable, Sequence

from tilecast.ir import ops
from tilecast.ir.dtypes import I32
from tilecast.ir.graph import Graph, Value, ancestors, inlined
from tilecast.ir.ops.sources import parameters


def repeat_while(
    condition: Callable[..., Value], body: Callable[..., Sequence[Value]], start: Sequence[Value]
) -> list[Value]:
    """The carried values once `condition` fails. Both functions take those, and are run once."""
    outside = boundary()
    carried = parameters(value.type for value in start)
    shared, regions = closed(outside, carried, [[condition(*carried)], body(*carried)])
    return list(ops.While(*regions).apply(*start, *shared))


def boundary() -> int:
    """Nodes born before this lie outside the regions that are built next."""
    return ops.constant(0, I32).node.birth


def closed(
    boundary: int, carried: Sequence[Value], results: Sequence[Sequence[Value]]
) -> tuple[list[Value], list[Graph]]:
    """The outer values that any of the results need, and for each group of results its region."""

    def is_outer(value: Value) -> bool:
        if isinstance(value.op, ops.Constant | ops.Iota):
            return False
        return value.node.birth < boundary or isinstance(value.op, ops.Weight)

    outputs = [output for group in results for output in group]
    inner = ancestors(outputs, until=is_outer)
    read = (*(operand for node in inner for operand in node.operands), *outputs)
    shared = list(dict.fromkeys(filter(is_outer, read)))
    open_ = (*carried, *shared)
    regions = []
    for group in results:
        inputs = parameters(value.type for value in open_)
        regions.append(Graph(inputs, inlined(Graph(open_, tuple(group)), inputs)))
    return shared, regions
