"""Element types. They are NumPy's, with bfloat16 from ml_dtypes."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
Number: TypeAlias = bool | int | float

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

INTEGERS = frozenset({I8, I16, I32, I64, U8, U16, U32, U64})
FLOATS = frozenset({F16, BF16, F32, F64})
NUMBERS = INTEGERS | FLOATS
BITS = INTEGERS | {BOOL}
ALL = NUMBERS | {BOOL}
BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_MLIR_NAME: dict[str, DType] = {
    "i1": BOOL,
    **{f"{sign}i{bits}": np.dtype(f"int{bits}") for sign in ("", "s") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": BF16,
}


def mlir_name(dtype: DType) -> str:
    return next(name for name, it in BY_MLIR_NAME.items() if it == dtype)


def working_type(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is carried out."""
    return F32 if dtype in (F16, BF16) else dtype


def extremes(dtype: DType) -> tuple[Number, Number]:
    """The least and the greatest value of a type, infinities included."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
