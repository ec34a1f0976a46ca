"""Ops that join the shards of a row of devices. Only sharding makes them, so no file holds one."""

from dataclasses import dataclass
from functools import reduce
from operator import add

from tilecast.ir.graph import Composite, TensorType, Value, require
from tilecast.ir.ops.assembly import Concat, concat


@dataclass(frozen=True)
class Collective(Composite):
    """Operand i is on the device in `columns[i]`, and every device gets the result."""

    columns: tuple[int, ...]


@dataclass(frozen=True)
class AllReduce(Collective):
    def infer(self, *operands: TensorType) -> TensorType:
        require(len(set(operands)) == 1, "the terms of an all-reduce must have one type")
        return operands[0]

    def decompose(self, *operands: Value) -> Value:
        return reduce(add, operands)


@dataclass(frozen=True)
class AllGather(Collective):
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        return Concat(self.axis).infer(*operands)

    def decompose(self, *operands: Value) -> Value:
        return concat(operands, self.axis)
