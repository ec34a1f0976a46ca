"""How far a result may be from its reference: norm2(actual - expected) / norm2(expected)."""

from collections.abc import Iterable
from typing import NamedTuple

from tilecast.ir.dtypes import BF16, F16, F32, F64, DType


class Tolerance(NamedTuple):
    verified: float  # of every module's result, and of the outputs
    benchmarked: float  # of the outputs; a peer must meet it too, to count as a rival


BY_DTYPE = {F64: 1e-10, F32: 1e-4, F16: 5e-3, BF16: 3e-2}  # integers must be equal
BY_PRECISION = {
    "float32": Tolerance(0, BY_DTYPE[F32]),  # verified by the model's own types
    "16bit": Tolerance(1e-2, 1e-3),
    "8bit": Tolerance(5e-2, 5e-2),
    "int8": Tolerance(0.15, 0.15),
    "4bit": Tolerance(0.5, 0.5),
}


def dtype_tolerance(dtypes: Iterable[DType]) -> float:
    """That of the coarsest."""
    return max((BY_DTYPE.get(dtype, 0.0) for dtype in dtypes), default=0.0)


def precision_tolerance(precision: str, device: str) -> Tolerance:
    """Below float32 a GPU multiplies in bfloat16, and need only be as accurate as that."""
    least = BY_DTYPE[BF16] if precision != "float32" and device != "cpu" else 0.0
    return Tolerance(*(max(limit, least) for limit in BY_PRECISION[precision]))
