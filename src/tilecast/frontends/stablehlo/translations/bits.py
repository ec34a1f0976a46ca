"""Ops on the bits of their operands."""

import math
from functools import reduce

import ml_dtypes
import numpy as np

from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS, DType
from tilecast.ir.graph import Value


def as_integers(x: Value, kind: str) -> Value:
    """The same bits, signed for "i" and unsigned for "u"."""
    return _reinterpreted(x, np.dtype(f"{kind}{x.dtype.itemsize}"))


def _reinterpreted(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype or FLOATS.isdisjoint([x.dtype, dtype]):
        return ops.cast(x, dtype)
    return ops.Bitcast(x.dtype, dtype)(x)


def _width(x: Value) -> int:
    return 8 * x.dtype.itemsize


def shift_right(kind: str, x: Value, amount: Value) -> Value:
    return as_integers(x, kind) >> as_integers(amount, kind)


def in_total_order(x: Value) -> Value:
    """Integers that compare as -NaN < -inf < -0.0 < 0.0 < inf < NaN."""
    if x.dtype not in FLOATS:
        return x
    bits = as_integers(ops.widen(x), "i")
    return ops.select(bits < 0, bits ^ (2 ** (_width(bits) - 1) - 1), bits)


@translates("bitcast_convert")
def bitcast(op: MlirOp, x: Value) -> Value:
    """A wider element is a last axis of narrower ones, the least significant first."""
    bits, unsigned = as_integers(x, "u"), np.dtype(f"u{op.dtype.itemsize}")
    given, wanted = (1 if it == BOOL else 8 * it.itemsize for it in (x.dtype, op.dtype))  # bits
    if given > wanted:
        shifts = ops.cast(ops.arange(given // wanted) * wanted, bits.dtype)
        bits = (ops.reshape(bits, (*x.shape, 1)) >> shifts) & (2**wanted - 1)
    elif given < wanted:
        shifts = ops.cast(ops.arange(wanted // given) * given, unsigned)
        bits = ops.reshape(
            ops.reduce("add", ops.cast(bits, unsigned) << shifts, [-1]), x.shape[:-1]
        )
    return _reinterpreted(ops.cast(bits, unsigned), op.dtype)


@translates("popcnt")
def count_ones(op: MlirOp, x: Value) -> Value:
    """Adds neighbouring fields, of 1 bit, then of 2, and so on."""
    bits, field = as_integers(x, "u"), 1
    while field < _width(x):
        every_other = (2 ** _width(x) - 1) // (2**field + 1)
        bits, field = (bits & every_other) + ((bits >> field) & every_other), 2 * field
    return bits


@translates("count_leading_zeros")
def count_leading_zeros(op: MlirOp, x: Value) -> Value:
    shifts = (2**step for step in range(int(math.log2(_width(x)))))
    return count_ones(op, ~reduce(lambda it, by: it | (it >> by), shifts, as_integers(x, "u")))


@translates("reduce_precision")
def reduce_precision(op: MlirOp, x: Value) -> Value:
    """Rounds to nearest, ties to even. What overflows is infinite, and what is subnormal zero.

    With no mantissa there is no NaN, and it too becomes infinite.
    """
    own, bits = ml_dtypes.finfo(x.dtype), as_integers(x, "u")
    if (dropped := own.nmant - op["mantissa_bits"]) > 0:
        bits = (bits + (2 ** (dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped << dropped
    rounded = _reinterpreted(bits, x.dtype)
    if op["exponent_bits"] < own.nexp:
        top, size = 2 ** (op["exponent_bits"] - 1), abs(rounded)
        rounded = ops.select(size < 2.0 ** (2 - top), rounded * 0, rounded)
        rounded = ops.select(size >= 2.0**top, rounded * math.inf, rounded)
    return ops.select(x.differs(x), x if op["mantissa_bits"] else math.inf, rounded)
