"""Where each value of a call lies in the arena."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import torch

from tilecast.ir.dtypes import DType
from tilecast.ir.graph import Graph, Value
from tilecast.ir.sizes import evaluate
from tilecast.ir.storage import storage_of
from tilecast.runtime.memory import aligned
from tilecast.runtime.memory_plan import MemoryPlan
from tilecast.runtime.signature import Sizes

ALIGNMENT = 256  # as CUDA's own allocations, which cuBLAS and cuDNN are tuned for


class ArenaLayout(NamedTuple):
    offsets: Mapping[Value, int]
    nbytes: int


def lay_out(graph: Graph, plan: MemoryPlan, given: Sizes, held: Collection[Value]) -> ArenaLayout:
    """After the plan's regions come the arguments and results that are not `held` elsewhere."""
    sizes, ends = dict(given), dict.fromkeys([*graph.inputs, *map(storage_of, graph.outputs)])
    staged = [it for it in ends if it not in held]
    needs = [end - start for start, end in pairwise(plan.offsets(sizes))]
    needs += [evaluate(it.type.nbytes, sizes) for it in staged]
    starts = [0, *accumulate(aligned(it, ALIGNMENT) for it in needs)]
    regions = {**plan.region_of, **{it: at for at, it in enumerate(staged, len(plan.regions))}}
    return ArenaLayout({value: starts[region] for value, region in regions.items()}, starts[-1])


def view_of(block: torch.Tensor, start: int, dtype: DType, shape: Sequence[int]) -> torch.Tensor:
    part = block[start : start + prod(shape) * dtype.itemsize]
    return part.view(getattr(torch, dtype.name)).view(tuple(shape))
