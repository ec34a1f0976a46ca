"""Ops on complex tensors: by formulas of their own, or by the op's translation for real ones."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from tilecast.errors import UnsupportedError
from tilecast.frontends.stablehlo.attributes import is_complex
from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.frontends.stablehlo.values import flat, nested
from tilecast.frontends.translations import Translation
from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.library import complex_numbers as numbers
from tilecast.library import fourier
from tilecast.library.complex_numbers import Complex

_FORMULAS: dict[str, Callable[..., Value | Complex]] = {
    "abs": abs,
    "cbrt": numbers.cbrt,
    "chlo.square": lambda z: z * z,
    "cosine": numbers.cos,
    "divide": operator.truediv,
    "exponential": numbers.exp,
    "exponential_minus_one": numbers.expm1,
    "imag": lambda z: z.imaginary,
    "log": numbers.log,
    "log_plus_one": numbers.log1p,
    "logistic": lambda z: numbers.reciprocal(numbers.exp(-z).plus(1)),
    "maximum": lambda a, b: numbers.select(a.precedes(b), b, a),
    "minimum": lambda a, b: numbers.select(b.precedes(a), b, a),
    "multiply": operator.mul,
    "power": numbers.power,
    "real": lambda z: z.real,
    "rsqrt": lambda z: numbers.reciprocal(numbers.sqrt(z)),
    "sign": numbers.sign,
    "sine": numbers.sin,
    "sqrt": numbers.sqrt,
    "tan": numbers.tan,
    "tanh": numbers.tanh,
}
_COMPARISONS: dict[str, Callable[[Complex, Complex], Value]] = {
    "EQ": Complex.equals,
    "NE": lambda a, b: ~a.equals(b),
    "LT": Complex.precedes,
    "LE": lambda a, b: a.precedes(b) | a.equals(b),
    "GT": lambda a, b: b.precedes(a),
    "GE": lambda a, b: b.precedes(a) | a.equals(b),
}
_ON_EACH_PART = (
    "add broadcast broadcast_in_dim concatenate dynamic_broadcast_in_dim dynamic_gather "
    "dynamic_pad dynamic_reshape dynamic_slice dynamic_update_slice gather negate pad "
    "real_dynamic_slice reshape reverse select slice subtract transpose"
)
_ON_ALL_PARTS = "reduce reduce_window scatter"  # they take any number of tensors, and a body
_PRODUCTS = "convolution dot dot_general dynamic_conv"
_AS_THEY_ARE = (
    "case complex constant fft get_tuple_element if optimization_barrier tuple while "
    "sdy.sharding_constraint @Sharding"
)


def with_complex_numbers(op: MlirOp, translation: Translation, operands: Sequence[Any]) -> Any:
    """What `translation` would give, for an op that takes or gives a complex tensor."""

    def on(part: int) -> list[Any]:
        return [x.parts[part] if isinstance(x, Complex) else x for x in operands]

    match op.name.removeprefix("stablehlo."):
        case name if name in _FORMULAS:
            return _FORMULAS[name](*_alike(op, operands))
        case name if name in _ON_EACH_PART.split():
            return Complex(translation(op, *on(0)), translation(op, *on(1)))
        case name if name in _ON_ALL_PARTS.split():
            results = translation(op, *flat(operands))
            return nested((result.type for result in op.mlir.results), results)
        case name if name in _PRODUCTS.split():
            (a, b), (c, d) = (Complex.of(x).parts for x in operands[:2])
            pairs = (a, c), (b, d), (a, d), (b, c)
            ac, bd, ad, bc = (translation(op, *pair, *operands[2:]) for pair in pairs)
            return Complex(ac - bd, ad + bc)
        case name if name in _AS_THEY_ARE.split():
            return translation(op, *operands)
        case "compare":
            direction = stablehlo.ComparisonDirectionAttr(op["comparison_direction"]).value
            return _COMPARISONS[direction](*_alike(op, operands))
        case "convert":
            z = Complex.of(operands[0])
            return z if is_complex(op.mlir.results[0].type) else z.real
        case "iota" | "dynamic_iota":
            return Complex.of(translation(op, *operands))
        case "get_dimension_size":
            return translation(op, *on(0))
    raise UnsupportedError(f"cannot compile {op.name} of complex numbers")


@translates("complex")
def from_parts(op: MlirOp, real: Value, imaginary: Value) -> Complex:
    return Complex(*op.alike(real, imaginary))


@translates("fft")
def transform(op: MlirOp, x: Value | Complex) -> Value | Complex:
    """Along the last axes, one for each length."""
    kind, lengths = stablehlo.FftTypeAttr(op["fft_type"]).value, op["fft_length"]
    signal = ops.concat([ops.reshape(part, (*part.shape, 1)) for part in flat([x])], -1)
    *others, last = range(signal.rank - 1)[-len(lengths) :]
    if kind in ("FFT", "RFFT"):
        signal = fourier.dft(signal, last, one_sided=kind == "RFFT")
    for axis in others:
        signal = (fourier.dft if kind in ("FFT", "RFFT") else fourier.inverse_dft)(signal, axis)
    if kind == "IFFT":
        signal = fourier.inverse_dft(signal, last)
    if kind == "IRFFT":
        signal = fourier.inverse_real_dft(signal, last, lengths[-1])
        return ops.reshape(signal, signal.shape[:-1])
    return Complex(
        *(ops.reshape(ops.narrow(signal, -1, at, 1), signal.shape[:-1]) for at in (0, 1))
    )


def _alike(op: MlirOp, operands: Sequence[Complex]) -> list[Complex]:
    parts = op.alike(*flat(operands))
    return [*map(Complex, parts[::2], parts[1::2])]
