"""Lays out the arena so that each cache line tends to stay with one core.

A thread gets the same part of every tensor, so tensors of one size can follow each other through
the same memory at no cost. If one of another size comes between them, the lines change hands, which
is slow where cores have separate caches. So each size gets a place of its own, while memory allows.
"""

from collections.abc import Mapping
from itertools import accumulate

from tilecast.backends.cpu.lowering.packed_matmul import PackedMatMul
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Pointwise, Value
from tilecast.ir.sizes import Size, Symbol, evaluate
from tilecast.ir.storage import body_of, storage_of
from tilecast.passes.lowering.fusion import anchor_of
from tilecast.runtime.memory import aligned
from tilecast.runtime.memory_plan import plan_memory

_MOST_SET_APART = 48 << 20  # bytes: more would not stay in cache anyway


class ArenaPlan:
    """A place is one size of tenant in one region of the memory plan."""

    def __init__(self, graph: Graph, threads: int) -> None:
        plan = plan_memory(graph, _overwritable)
        numbers: dict[tuple[int, Size], int] = {}
        self.place_of = {
            value: numbers.setdefault((region, value.type.nbytes), len(numbers))
            for value, region in plan.region_of.items()
        }
        self.places, self._region_count = list(numbers), len(plan.regions)
        self._allowance = _MOST_SET_APART if threads > 1 else 0

    def offsets(self, sizes: Mapping[Symbol, int]) -> list[int]:
        """Where each place starts, and last where the arena ends."""
        needs = [aligned(evaluate(size, sizes)) for _, size in self.places]
        homes, lengths = [region for region, _ in self.places], [0] * self._region_count
        allowance = self._allowance
        for place, need in sorted(enumerate(needs), key=lambda it: it[1]):
            if need <= allowance:
                allowance -= need
                homes[place] = len(lengths)
                lengths.append(need)
            else:
                lengths[homes[place]] = need
        starts = [0, *accumulate(lengths)]
        return [*(starts[home] for home in homes), starts[-1]]


def _overwritable(step: Node) -> list[Value]:
    """Residuals: a product reads each element of one just before it stores that of the result."""
    body, storages = body_of(step), [*map(storage_of, step.operands)]
    result, anchor = body.outputs[0], anchor_of(body)
    if anchor is None or not isinstance(anchor.op, PackedMatMul):
        return []
    out_of_step: set[Value] = set()  # read at other positions than the result's own
    for node in reversed(body.nodes):
        is_in_step = isinstance(node.op, Pointwise | ops.Reshape) and node.result not in out_of_step
        if not is_in_step and result not in node.operands:
            out_of_step.update(node.operands)
    return [
        storage
        for parameter, storage in zip(body.inputs, storages, strict=True)
        if parameter not in out_of_step
        and (parameter.dtype, parameter.type.elements) == (result.dtype, result.type.elements)
        and storages.count(storage) == 1
    ]
