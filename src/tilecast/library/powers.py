"""Powers, of which the IR has only the general one of floats."""

import math

from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS, Number
from tilecast.ir.graph import Value

_MOST_FLOAT_FACTORS = 4  # each product rounds
_MOST_INTEGER_FACTORS = 63


def raised(x: Value, exponent: Value, known: Number | None) -> Value:
    """`known` is the exponent's value, if it is one constant."""
    most = _MOST_FLOAT_FACTORS if x.dtype in FLOATS else _MOST_INTEGER_FACTORS
    if known is not None and known in range(1, most + 1):
        return math.prod([x] * (int(known) - 1), start=x)
    return ops.elementwise("power", x, exponent) if x.dtype in FLOATS else _by_squaring(x, exponent)


def _by_squaring(x: Value, exponent: Value) -> Value:
    """Overflow wraps. A negative exponent gives 0, except of 1 and -1."""
    result, square = ops.constant(1, x.dtype), x
    for bit in range(8 * x.dtype.itemsize):
        result = ops.select(((exponent >> bit) & 1).equals(1), result * square, result)
        square = square * square
    return ops.select((exponent < 0) & abs(x).differs(1), 0, result)
