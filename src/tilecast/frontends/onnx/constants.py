"""A model's stored tensors, as weights or as a part of the code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilecast.ir import ops
from tilecast.ir.dtypes import Array, DType
from tilecast.ir.graph import Graph, Node, Value, rebuild
from tilecast.ir.ops.sources import weight_names

# Exporters store an epsilon or an exponent as they do a parameter, and only the name tells a
# parameter of one element from those. Passes need to see the numbers that are not parameters.
_PARAMETERS = "weight", "bias", "running_mean", "running_var", "scale", "zero_point", "quantized"


class Constants:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.baked: set[str] = set()  # the weights whose values a translation has relied on

    def initializer(self, name: str, array: Array) -> Value:
        if array.size == 0 or (array.size == 1 and not name.endswith(_PARAMETERS)):
            return _uniform(array)
        return self.weight(name, array)

    def constant(self, name: str, array: Array) -> Value:
        """What a Constant node gives."""
        if array.size <= 1 or array.tobytes() == array.flat[0].tobytes() * array.size:
            return _uniform(array)
        return self.weight(name, array)

    def weight(self, name: str, array: Array) -> Value:
        """Subgraphs and functions may use one name for different tensors."""
        while self.arrays.setdefault(name, array) is not array:
            name = f"{name}@{len(self.arrays)}"
        return ops.Weight(name, array.dtype, array.shape)()

    def settled(self, graph: Graph) -> tuple[Graph, dict[str, Array]]:
        """The graph and its weights. Those that were baked in are spelled out, and so are fixed."""

        def spell_out(node: Node, _: Sequence[Value]) -> Sequence[Value] | None:
            if not isinstance(node.op, ops.Weight) or node.op.label not in self.baked:
                return None
            return [literal(self.arrays[node.op.label], node.op.dtype)]

        if self.baked.intersection(weight_names(graph)):
            graph = rebuild(graph, spell_out)
        return graph, {name: self.arrays[name] for name in weight_names(graph)}


def literal(elements: Any, dtype: DType) -> Value:
    """A small tensor of numbers or sizes."""
    array = np.asarray(elements, object)
    parts = [ops.reshape(ops.as_value(element, dtype), (1,)) for element in array.flat]
    return (
        ops.reshape(ops.concat(parts, 0), array.shape) if parts else filled(0, dtype, array.shape)
    )


def filled(number: Any, dtype: DType, shape: Sequence[Any]) -> Value:
    return ops.broadcast(ops.constant(number, dtype), shape)


def _uniform(array: Array) -> Value:
    return filled(array.flat[0] if array.size else 0, array.dtype, array.shape)
