"""The op that fusion produces: a region that a back end turns into one kernel."""

from dataclasses import dataclass

from tilecast.ir.graph import Graph, Op, TensorType, require
from tilecast.ir.sizes import Symbol


@dataclass(frozen=True)
class Fused(Op):
    """Apply `body` to the operands. Its intermediates are never stored, and may be wider."""

    body: Graph

    @property
    def defines(self) -> frozenset[Symbol]:
        return self.body.found_sizes

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        expected = tuple(parameter.type for parameter in self.body.inputs)
        require(operands == expected, "a fused region was given operands of other types")
        return tuple(output.type for output in self.body.outputs)
