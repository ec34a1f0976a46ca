"""Rounds a module's matrices as coarsely as its precision lets products read them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tilecast.errors import OptionError
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I8, I16, DType
from tilecast.ir.graph import Node
from tilecast.ir.ops.views import viewed
from tilecast.runtime.module import Module
from tilecast.runtime.weights.rounding import Rounding
from tilecast.runtime.weights.sources import Source, SourceWeights
from tilecast.runtime.weights.store import WeightStore

_COARSE = {"8bit", "int8", "4bit"}
_ROUNDED = {"16bit", *_COARSE}
_THINNEST = 64  # products on thinner matrices stay in float32


def compacted(module: Module) -> Module:
    """A twin to write to a file. Its other weights are the module's own."""
    if not _ROUNDED.intersection(module.options.precisions.values()):
        raise OptionError("float32 rounds no weights", fix="give a lower precision")
    sources = module.weights.sources
    overlapping = {sources.by_name[view.name] for run in sources.overlaps for view in run}
    twin, rounded = SourceWeights(overlaps=sources.overlaps), {}
    for source, integer in _integers_of(module).items():
        rounding = Rounding(integer, source.shape)
        is_wide = source.dtype == F32 and min(source.shape[:2], default=0) >= _THINNEST
        gains = is_wide and len(source.shape) > 1 and rounding.nbytes < source.stored().nbytes
        if gains and source not in overlapping and np.isfinite(source.read().sum()):
            place = twin.spilled(rounding.encode(source.deferred()))
            rounded[source] = Source(place, widened_to=F32, coding=rounding)
    twin.by_name = {name: rounded.get(source, source) for name, source in sources.by_name.items()}
    return replace(module, weights=WeightStore(twin))


def _integers_of(module: Module) -> dict[Source, DType]:
    """For each weight that only products and lookups below float32 read."""
    readers: dict[Source, list[Node]] = defaultdict(list)
    for function in module.functions.values():
        for node in (it for it in function.graph.nodes if not isinstance(it.op, ops.View)):
            for op in (viewed(operand).op for operand in node.operands):
                if isinstance(op, ops.Weight):
                    readers[module.weights.sources.by_name[op.label]].append(node)
    integers = {}
    for source, nodes in readers.items():
        precisions = {module.options.precision_of(node.origin.module) for node in nodes}
        kinds = {type(node.op) for node in nodes}
        if precisions <= _ROUNDED and kinds <= {ops.MatMul, ops.Convolution, ops.Gather}:
            is_coarse = precisions <= _COARSE and kinds != {ops.Gather}
            integers[source] = I8 if is_coarse else I16
    return integers
