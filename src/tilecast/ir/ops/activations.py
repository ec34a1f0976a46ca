"""Activation functions, as formulas over the elementwise ops."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tilecast.ir.dtypes import FLOATS
from tilecast.ir.graph import Composite, Pointwise, TensorType, Value, require
from tilecast.ir.ops.pointwise import cast, erf, exp, tanh, widen

FORMULAS: dict[str, Callable[[Value], Value]] = {
    "sigmoid": lambda x: 1 / (1 + exp(-x)),
    "silu": lambda x: x / (1 + exp(-x)),
    "gelu": lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: (
        0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    ),
}


@dataclass(frozen=True)
class Activation(Composite, Pointwise):
    """One row of `FORMULAS`."""

    function: str

    has_kernels = True

    @property
    def name(self) -> str:
        return self.function

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.dtype in FLOATS, f"{self.function} takes floats, not {x.dtype}")
        return x

    def decompose(self, *operands: Value) -> Value:
        (x,) = operands
        return cast(FORMULAS[self.function](widen(x)), x.dtype)
