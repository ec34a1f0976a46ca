"""The element types that users name, and how each is stored.

In a block format, 16 neighbours along the last axis share the exponent of the largest. A block is
stored as its codes, each a sign and a magnitude with no hidden bit, and then that exponent.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tilecast.errors import OptionError
from tilecast.ir import ops
from tilecast.ir.dtypes import BY_NAME, F32, FLOATS, I32, U8, DType, working_type
from tilecast.ir.graph import TensorType, Value, require
from tilecast.ir.sizes import Shape, Size, at_most, ceildiv, maximum, product
from tilecast.runtime.tensors import dtype_name

MOST_AXES = 32
BLOCK = 16
BLOCK_BITS = {"bfloat8_b": 8, "bfloat4_b": 4}  # of each code
FLOAT_NAMES = frozenset({*BLOCK_BITS, *(dtype.name for dtype in FLOATS)})

_NOT_FINITE = 255  # as an exponent
_FRACTION_BITS = 23
_HIDDEN_BIT = 1 << _FRACTION_BITS


class Kind(NamedTuple):
    """A tensor's type as its user sees it."""

    dtype: str
    shape: Shape

    @property
    def stored(self) -> TensorType:
        if self.dtype not in BLOCK_BITS:
            return TensorType(BY_NAME[self.dtype], self.shape)
        *rows, columns = self.shape or (1,)
        block_bytes = BLOCK * BLOCK_BITS[self.dtype] // 8 + 1
        return TensorType(U8, (*rows, ceildiv(columns, BLOCK), block_bytes))

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def checked_dtype(dtype: Any) -> str:
    """For a name, or a type of NumPy or torch."""
    name = dtype_name(dtype)
    if isinstance(dtype, type | np.dtype):
        with suppress(TypeError):
            name = np.dtype(dtype).name
    if name not in BY_NAME and name not in BLOCK_BITS:
        names = ", ".join(sorted({*BY_NAME, *BLOCK_BITS}))
        raise OptionError(f"dtype is {dtype!r}", fix=f"use one of {names}")
    return name


def require_storable(shape: Sequence[Size]) -> None:
    require(len(shape) <= MOST_AXES, f"a tensor has at most {MOST_AXES} axes")
    is_vast = at_most(2**60, product(maximum(size, 1) for size in shape))
    require(not is_vast, f"the shape {list(shape)} is larger than any memory")


def common_float(names: Iterable[str]) -> str:
    """The type that holds all the floats among `names`: float32 if there are none."""

    floats = FLOAT_NAMES.intersection(names)
    if len(floats) > 1:
        floats = frozenset("bfloat16" if it in BLOCK_BITS else it for it in floats)
    if len(floats) == 1:
        return next(iter(floats))
    return "float64" if "float64" in floats else "float32"


def computed_as(name: str) -> DType:
    return F32 if name in BLOCK_BITS else working_type(BY_NAME[name])


def encode(x: Value, name: str) -> Value:
    """x rounded to the named type, as that is stored."""
    if name not in BLOCK_BITS:
        return ops.cast(x, BY_NAME[name])
    bits, shape = BLOCK_BITS[name], Kind(name, x.shape).stored.shape[:-1]
    x = ops.with_rank(ops.cast(x, F32), max(x.rank, 1))
    blocks = ops.reshape(ops.pad(x, -1, 0, shape[-1] * BLOCK - x.shape[-1]), (*shape, BLOCK))
    word = ops.Bitcast(F32, I32)(blocks)
    own = (word >> _FRACTION_BITS) & _NOT_FINITE
    exponent = ops.reduce("maximum", own, [-1])
    significand = ops.select(own > 0, (word & (_HIDDEN_BIT - 1)) | _HIDDEN_BIT, 0)
    aligned = significand >> (exponent - own).minimum(31)  # what is shifted out never rounds
    lost, sign = _FRACTION_BITS + 2 - bits, 1 << (bits - 1)
    to_even = (1 << (lost - 1)) - 1 + ((aligned >> lost) & 1)
    magnitude = ((aligned + to_even) >> lost).minimum(sign - 1)
    codes = ops.select((word < 0) & (magnitude > 0), magnitude | sign, magnitude)
    if bits == 4:
        codes = ops.narrow(codes, -1, 0, 8) | ops.narrow(codes, -1, 8, 8) << 4
    return ops.concat([ops.cast(codes, U8), ops.cast(exponent, U8)], x.rank)


def decode(stored: Value, name: str, row: Shape) -> Value:
    """Stored elements in their working type. `row` is the last axis of their shape, if any."""
    if name not in BLOCK_BITS:
        return ops.widen(stored)
    bits, (*rows, blocks, width) = BLOCK_BITS[name], stored.shape
    codes = ops.cast(ops.narrow(stored, -1, 0, width - 1), I32)
    exponent = ops.cast(ops.narrow(stored, -1, width - 1, 1), I32)
    if bits == 4:
        codes = ops.concat([codes & 15, codes >> 4], codes.rank - 1)
    sign = 1 << (bits - 1)
    magnitude = codes & (sign - 1)
    finite = exponent.minimum(_NOT_FINITE - 1)  # so that the step is, and zeros stay zeros
    power = ops.Bitcast(I32, F32)(finite << _FRACTION_BITS)
    step = power * 2.0 ** (2 - bits) * ops.cast(exponent - finite + 1, F32)
    is_nan = exponent.equals(_NOT_FINITE) & (magnitude > sign // 2)
    size = ops.select(is_nan, math.nan, ops.cast(magnitude, F32) * step)
    padded = ops.reshape(ops.select(codes < sign, size, -size), (*rows, blocks * BLOCK))
    columns: Size = row[0] if row else 1
    return ops.reshape(ops.narrow(padded, -1, 0, columns), (*rows, *row))
