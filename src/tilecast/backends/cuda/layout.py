"""Where each value of a call lies in the arena."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod

import torch

from tilecast.ir import ops
from tilecast.ir.dtypes import DType
from tilecast.ir.graph import Graph, Value
from tilecast.ir.sizes import evaluate
from tilecast.ir.storage import storage_of
from tilecast.runtime.memory_plan import MemoryPlan
from tilecast.runtime.signature import Sizes

_ALIGNMENT = 256  # as CUDA's own allocations, which cuBLAS and cuDNN are tuned for


@dataclass(frozen=True)
class Layout:
    """A recorded call has fixed addresses, so arguments and results pass through the arena too."""

    offsets: Mapping[Value, int]
    nbytes: int

    @staticmethod
    def of(graph: Graph, plan: MemoryPlan, given: Sizes) -> "Layout":
        sizes = dict(given)
        ends = dict.fromkeys([*graph.inputs, *map(storage_of, graph.outputs)])
        staged = [it for it in ends if not isinstance(it.op, ops.State)]
        needs = [end - start for start, end in pairwise(plan.offsets(sizes))]
        needs += [evaluate(it.type.nbytes, sizes) for it in staged]
        starts = [0, *accumulate(map(aligned, needs))]
        regions = {**plan.region_of, **{it: at for at, it in enumerate(staged, len(plan.regions))}}
        return Layout({value: starts[region] for value, region in regions.items()}, starts[-1])


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def view_of(block: torch.Tensor, start: int, dtype: DType, shape: Sequence[int]) -> torch.Tensor:
    part = block[start : start + prod(shape) * dtype.itemsize]
    return part.view(getattr(torch, dtype.name)).view(tuple(shape))
