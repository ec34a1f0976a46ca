"""Says why the parts of a graph that look like an attention, a norm or a GELU were not fused.

The rules are asked again about the optimised graph. So a compile keeps no notes, and a decline
that a later rewrite made good is never reported.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Origin, Value
from tilecast.passes.pipeline import RECOGNISE
from tilecast.passes.rewrite import Decline
from tilecast.passes.static import static_values

_NUMBER = re.compile(r"(\d+)")


def describe_near_misses(optimised: Graph) -> Iterator[str]:
    """A line for each. Places that differ only in their numbers, as layers do, share one."""
    groups: dict[tuple[Decline, str, str], set[Origin]] = defaultdict(set)
    for decline, origin in _near_misses(optimised):
        groups[decline, _NUMBER.sub("0", origin.module), origin.line].add(origin)
    for (decline, _, line), origins in groups.items():
        count = f" in {len(origins)} places" if len(origins) > 1 else ""
        place = str(Origin(_folded([origin.module for origin in origins]), line))
        comment = f"  # {place}" if place else ""
        yield f"{decline.subject} not fused{count}: {decline.reason}{comment}"


def _near_misses(graph: Graph) -> Iterator[tuple[Decline, Origin]]:
    static = static_values(graph)  # those are computed once, before any call
    declines: dict[Value, Decline] = {}
    for node in graph.nodes:
        for region in node.op.regions:
            yield from _near_misses(region)
        if node.results[0] not in static and (decline := _decline_of(node.results[0])):
            # A formula that ends in a constant factor was also declined before that step.
            tensors = [it for it in node.operands if not isinstance(it.op, ops.Constant)]
            if len(tensors) == 1:
                declines.pop(tensors[0], None)
            declines[node.results[0]] = decline
    yield from ((decline, value.node.origin) for value, decline in declines.items())


def _decline_of(value: Value) -> Decline | None:
    answers = (rule.replace(value) for rule in RECOGNISE if isinstance(value.op, rule.ops))
    return next((answer for answer in answers if isinstance(answer, Decline)), None)


def _folded(modules: Sequence[str]) -> str:
    """The paths as one, with a star for each number in which they differ."""
    columns = zip(*map(_NUMBER.split, modules), strict=True)
    return "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns)
