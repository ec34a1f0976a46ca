"""Ops that pass their operand on, or fail the call because of a value in it."""

from dataclasses import dataclass
from typing import Any

from tilecast.errors import InputError
from tilecast.ir.dtypes import I64, INTEGERS, Array
from tilecast.ir.graph import Graph, Node, Pointwise, TensorType, require
from tilecast.ir.sizes import Size


@dataclass(frozen=True)
class Check(Pointwise):
    def complaint(self, value: int) -> str:
        """What is wrong with `value`."""
        raise NotImplementedError

    def violations(self, x: Array) -> Array:
        raise NotImplementedError

    def reference(self, x: Array) -> Array:
        offenders = x[self.violations(x)]
        if offenders.size:
            raise InputError(self.complaint(int(offenders[0])))
        return x


@dataclass(frozen=True)
class CheckIndex(Check):
    """Every element is from `low` up to, but not including, `extent`."""

    low: Size
    extent: Size

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.dtype == I64, f"indices must be int64, not {x.dtype}")
        return x

    def violations(self, x: Any) -> Array:
        return (x < self.low) | (x >= self.extent)

    def complaint(self, value: int) -> str:
        return f"index {value} is outside a table of {self.extent} entries"


@dataclass(frozen=True)
class CheckDivisor(Check):
    """No element is zero."""

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.dtype in INTEGERS, f"only integer divisors are checked, not {x.dtype}")
        return x

    def violations(self, x: Array) -> Array:
        return x == 0

    def complaint(self, value: int) -> str:
        return "an integer is divided by zero"


@dataclass(frozen=True)
class Assert(Check):
    """No element is zero, because the model says so. It is an effect."""

    problem: str

    def infer(self, *operands: TensorType) -> TensorType:
        require(operands[0].dtype == I64, f"an assertion takes int64, not {operands[0].dtype}")
        return operands[0]

    def violations(self, x: Array) -> Array:
        return x == 0

    def complaint(self, value: int) -> str:
        return self.problem


def checks_in(body: Graph) -> list[Node]:
    """A kernel reports a failed check by its place in this list."""
    return [node for node in body.nodes if isinstance(node.op, Check)]
