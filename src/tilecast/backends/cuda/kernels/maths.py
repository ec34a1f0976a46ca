"""The elementwise functions and the casts, with the meanings that `ir.ops.pointwise` gives them."""

import math
from dataclasses import replace

from tilecast.backends.cuda.kernels.code import Block, Code, type_name
from tilecast.ir.dtypes import BF16, BOOL, BY_NAME, F16, F32, FLOATS, I8, INTEGERS, DType, extremes
from tilecast.ir.ops.pointwise import FUNCTIONS

_SPELLINGS = {
    "copy": "{}",
    "abs": "tl.abs({})",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "minimum": "tl.minimum({}, {}, tl.PropagateNan.ALL)",
    "maximum": "tl.maximum({}, {}, tl.PropagateNan.ALL)",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
}
# The source of the functions that reductions and scans are given.
COMBINERS = {
    name: f"def {name}(a, b):\n    return {_SPELLINGS[name].format('a', 'b')}\n"
    for name in ("add", "multiply", "minimum", "maximum")
}
# The other functions of floats come from NVIDIA's libdevice, most under our own names.
# Triton's own `/`, `sqrt` and `exp` are approximations.
LIBDEVICE_NAMES = {
    "divide": "div_rn",
    "sqrt": "sqrt_rn",
    "round": "rint",
    "power": "pow",
    "remainder": "fmod",
}


def apply(code: Code, function: str, *operands: Block) -> Block:
    operands = tuple(widen(code, operand) for operand in operands)
    a, b = operands[0], operands[-1]
    dtype = a.dtype
    if dtype == BOOL and function in ("minimum", "maximum", "less", "less_equal"):
        small = apply(code, function, cast(code, a, I8), cast(code, b, I8))
        return cast(code, small, BOOL)
    if function in _SPELLINGS:
        kind = BOOL if FUNCTIONS[function].compares else dtype
        return code.let(kind, _SPELLINGS[function], *operands)
    if function in ("negate", "not"):
        every_bit = code.constant(extremes(dtype)[1] if dtype.kind in "ub" else -1, dtype)
        return apply(code, "multiply" if function == "negate" else "xor", a, every_bit)
    if dtype in FLOATS:
        call = f"libdevice.{LIBDEVICE_NAMES.get(function, function)}"
        return code.let(dtype, f"{call}({', '.join(['{}'] * len(operands))})", *operands)
    return (_divide if function in ("divide", "remainder") else _shift)(code, function, a, b)


def quick_exp(code: Code, x: Block) -> Block:
    """For the weights of a softmax. Keeping results below 1e-38 would take three more steps."""
    instruction = '"ex2.approx.ftz.f32 $0, $1;", "=r,r"'
    template = "tl.inline_asm_elementwise({}, [{} * {}], tl.float32, True, 1)"
    return code.let(F32, template, instruction, x, math.log2(math.e))


def widen(code: Code, x: Block) -> Block:
    """16-bit floats stay as they were loaded until something is computed from them."""
    return _convert(code, x, F32) if x.dtype in (F16, BF16) else x


def cast(code: Code, x: Block, dtype: DType) -> Block:
    if x.dtype == dtype:
        return x
    x = widen(code, x)
    if dtype == BOOL:
        return code.let(BOOL, "{} != 0", x)
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return _convert(code, _convert(code, x, F32) if dtype == BF16 else x, dtype)
    low, high = extremes(dtype)
    below = apply(code, "less_equal", x, code.constant(float(low), x.dtype))
    above = apply(code, "less_equal", code.constant(float(high), x.dtype), x)
    inside = code.let(x.dtype, "tl.where({0} | {1} | ({2} != {2}), 0.0, {2})", below, above, x)
    result = code.select(below, code.constant(low, dtype), _convert(code, inside, dtype))
    return code.select(above, code.constant(high, dtype), result)


def _convert(code: Code, x: Block, dtype: DType) -> Block:
    if x.dtype == dtype:
        return x
    converted = code.let(dtype, "tl.cast({}, {})", x, type_name(dtype))
    return replace(converted, zero_unless=x.zero_unless)


def _divide(code: Code, function: str, a: Block, b: Block) -> Block:
    """Truncates, and gives all ones for a division by 0, which the hardware leaves undefined."""
    zero, one = code.constant(0, a.dtype), code.constant(1, a.dtype)
    by_zero = apply(code, "equal", b, zero)
    divisor = code.select(by_zero, one, b)
    if a.dtype.kind == "i":
        quotient = _signed_quotient(code, a, divisor)
    else:
        quotient = code.let(a.dtype, "{} // {}", a, divisor)
    if function == "divide":
        return code.select(by_zero, apply(code, "not", zero), quotient)
    return code.let(a.dtype, "{} - {} * {}", a, quotient, b)


def _signed_quotient(code: Code, a: Block, b: Block) -> Block:
    """By magnitudes, since Triton's compiler takes the operands of `//` to be non-negative."""
    unsigned = BY_NAME[f"u{a.dtype.name}"]
    magnitudes = (_convert(code, apply(code, "abs", it), unsigned) for it in (a, b))
    magnitude = _convert(code, code.let(unsigned, "{} // {}", *magnitudes), a.dtype)
    is_negative = code.let(BOOL, "({} ^ {}) < 0", a, b)
    return code.select(is_negative, apply(code, "negate", magnitude), magnitude)


def _shift(code: Code, function: str, a: Block, b: Block) -> Block:
    """A count that is negative, or the width or more, shifts every bit out."""
    zero, most = code.constant(0, a.dtype), code.constant(a.dtype.itemsize * 8 - 1, a.dtype)
    fits = code.let(BOOL, "({0} >= {1}) & ({0} <= {2})", b, zero, most)
    template = "{} << {}" if function == "shift_left" else "{} >> {}"
    shifted = code.let(a.dtype, template, a, code.select(fits, b, most))
    keeps_sign = function == "shift_right" and a.dtype.kind == "i"
    return shifted if keeps_sign else code.select(fits, shifted, zero)
