"""Plans one arena for a graph's intermediates, once, for all sizes.

Values whose lives do not overlap share a region. A region is as large as its largest tenant, so
new sizes only need a few formulas evaluated.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value
from tilecast.ir.ops.jump import jump_of
from tilecast.ir.sizes import Size, Symbol, evaluate, symbols_in
from tilecast.ir.storage import storage_of
from tilecast.runtime.memory import aligned

_TYPICAL_SIZE = 128  # only to judge which tenants are about equally large


@dataclass(frozen=True)
class MemoryPlan:
    regions: tuple[frozenset[Size], ...]  # each tenant's bytes
    region_of: Mapping[Value, int]

    def offsets(self, sizes: Mapping[Symbol, int]) -> list[int]:
        """Where each region starts, and last where the arena ends."""
        needs = (max((evaluate(it, sizes) for it in region), default=0) for region in self.regions)
        return [0, *accumulate(map(aligned, needs))]


def plan_memory(
    graph: Graph, overwritable: Callable[[Node], Iterable[Value]] = lambda _: ()
) -> MemoryPlan:
    """Outputs are not in the arena. A step's first result may take the place of an operand that
    nothing reads afterwards, if that is `overwritable`.
    """
    steps = [node for node in graph.nodes if not isinstance(node.op, ops.Slot | ops.Reshape)]
    last_reader = {storage_of(operand): step for step in steps for operand in step.operands}
    kept_until = _kept_around_loops(steps, last_reader)
    outputs = set(map(storage_of, graph.outputs))
    regions: list[set[Size]] = []
    capacity: list[int] = []
    vacant: list[int] = []
    region_of: dict[Value, int] = {}

    for step in steps:
        stored = [it for it in step.results if it not in outputs and storage_of(it) is it]
        spent = [it for it in overwritable(step) if it in region_of and last_reader[it] is step]
        replaced = spent[0] if spent and step.results[0] in stored else None
        if replaced:
            region_of[stored.pop(0)] = region_of[replaced]
        for value in stored:
            size = value.type.nbytes
            need = evaluate(size, dict.fromkeys(symbols_in(size), _TYPICAL_SIZE))
            if not vacant:
                vacant.append(len(regions))
                regions.append(set())
                capacity.append(0)
            # The snuggest region that fits, or else the one that must grow least.
            region = min(vacant, key=lambda it: (capacity[it] < need, abs(capacity[it] - need)))
            vacant.remove(region)
            regions[region].add(size)
            capacity[region] = max(capacity[region], need)
            region_of[value] = region
        for value in dict.fromkeys(
            map(storage_of, (*step.operands, *step.results, *kept_until[step]))
        ):
            if (
                value in region_of
                and value is not replaced
                and last_reader.get(value, step) is step
            ):
                vacant.insert(0, region_of[value])  # the latest is the likeliest to be in cache

    return MemoryPlan(tuple(map(frozenset, regions)), region_of)


def _kept_around_loops(
    steps: Sequence[Node], last_reader: dict[Value, Node]
) -> dict[Node, list[Value]]:
    """What a loop reads from before it must last to its jump back, its new last reader."""
    turn = {step: at for at, step in enumerate(steps)}
    kept = defaultdict(list)
    for end, step in enumerate(steps):
        jump = jump_of(step.op.body) if isinstance(step.op, ops.Fused) else None
        if jump and (top := end + min(jump.distances)) < end:
            for value, reader in last_reader.items():
                if turn.get(value.node, -1) < top <= turn[reader] < end:
                    last_reader[value] = step
                    kept[step].append(value)
    return kept
