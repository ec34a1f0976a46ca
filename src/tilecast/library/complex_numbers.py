"""Arithmetic on complex tensors, each a pair of real ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.library.elementwise import hypot, is_infinite


@dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value

    @staticmethod
    def of(x: Value | Complex) -> Complex:
        if isinstance(x, Complex):
            return x
        return Complex(x, ops.broadcast(ops.constant(0, x.dtype), x.shape))

    @property
    def parts(self) -> tuple[Value, Value]:
        return self.real, self.imaginary

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        (a, b), (c, d) = self.parts, other.parts
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which squares nothing and so does not overflow early."""
        (a, b), (c, d) = self.parts, other.parts
        is_flat = abs(d) <= abs(c)
        large, small = ops.select(is_flat, c, d), ops.select(is_flat, d, c)
        ratio = ops.select(small.equals(0), 0, small / large)
        scale = large + small * ratio
        real = ops.select(is_flat, a + b * ratio, a * ratio + b)
        imaginary = ops.select(is_flat, b - a * ratio, b * ratio - a)
        return Complex(real / scale, imaginary / scale)

    def __abs__(self) -> Value:
        return hypot(self.real, self.imaginary)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def equals(self, other: Complex) -> Value:
        return self.real.equals(other.real) & self.imaginary.equals(other.imaginary)

    def precedes(self, other: Complex) -> Value:
        """By real parts, and then by imaginary ones."""
        is_tied = self.real.equals(other.real)
        return ops.select(is_tied, self.imaginary < other.imaginary, self.real < other.real)

    def plus(self, number: float) -> Complex:
        return Complex(self.real + number, self.imaginary)


def select(condition: Value, a: Complex, b: Complex) -> Complex:
    return Complex(*(ops.select(condition, *pair) for pair in zip(a.parts, b.parts, strict=True)))


def reciprocal(z: Complex) -> Complex:
    return Complex.of(ops.broadcast(ops.constant(1, z.real.dtype), z.real.shape)) / z


def sign(z: Complex) -> Complex:
    size = abs(z)
    return select(size.equals(0), z, Complex(z.real / size, z.imaginary / size))


def exp(z: Complex) -> Complex:
    size, (cos, sin) = ops.exp(z.real), _turn(z.imaginary)
    return Complex(size * cos, ops.select(z.imaginary.equals(0), z.imaginary, size * sin))


def expm1(z: Complex) -> Complex:
    (cos, _), (_, half) = _turn(z.imaginary), _turn(z.imaginary / 2)
    return Complex(ops.elementwise("expm1", z.real) * cos - 2 * half * half, exp(z).imaginary)


def log(z: Complex) -> Complex:
    a, b = abs(z.real), abs(z.imaginary)
    large = a.maximum(b)
    ratio = ops.select(a.equals(b), 1, a.minimum(b) / large)
    size = ops.log(large) + ops.elementwise("log1p", ratio * ratio) / 2
    return Complex(size, ops.elementwise("atan2", z.imaginary, z.real))


def log1p(z: Complex) -> Complex:
    (a, b), plain = z.parts, log(z.plus(1))
    near = ops.elementwise("log1p", a * (2 + a) + b * b) / 2
    return Complex(ops.select(abs(a).maximum(abs(b)) < 0.25, near, plain.real), plain.imaginary)


def sqrt(z: Complex) -> Complex:
    """The root whose real part is not negative. The sign of a zero picks the side of the cut."""
    a, b = z.parts
    large = ops.select(is_infinite(b), math.inf, ops.sqrt(abs(a) / 2 + abs(z) / 2))
    small = ops.select(is_infinite(b) | large.equals(0), abs(b), abs(b) / (2 * large))
    height = ops.select(a < 0, large, small)
    return Complex(ops.select(a < 0, small, large), ops.select(b + 1 / b < 0, -height, height))


def cbrt(z: Complex) -> Complex:
    real, imaginary = log(z).parts
    return exp(Complex(real / 3, imaginary / 3))


def power(z: Complex, exponent: Complex) -> Complex:
    """Anything to the power of 0 is 1, and 0 to a power with a positive real part is 0."""
    zero = Complex(*[ops.constant(0, z.real.dtype)] * 2)
    raised = select(z.equals(zero) & (exponent.real > 0), zero, exp(exponent * log(z)))
    return select(exponent.equals(zero), zero.plus(1), raised)


def sin(z: Complex) -> Complex:
    (cos, sin), (cosh, sinh) = _turn(z.real), _stretch(z.imaginary)
    return Complex(sin * cosh, cos * sinh)


def cos(z: Complex) -> Complex:
    (cos, sin), (cosh, sinh) = _turn(z.real), _stretch(z.imaginary)
    return Complex(cos * cosh, -sin * sinh)


def tanh(z: Complex) -> Complex:
    """By the formula for a sum, in which no term overflows."""
    flat, slope = ops.elementwise("tanh", z.real), ops.elementwise("tan", z.imaginary)
    scale, cosh = 1 + (flat * slope) * (flat * slope), ops.elementwise("cosh", z.real)
    return Complex(flat * (1 + slope * slope) / scale, slope / cosh / cosh / scale)


def tan(z: Complex) -> Complex:
    real, imaginary = tanh(Complex(z.imaginary, z.real)).parts
    return Complex(imaginary, real)


def _turn(angle: Value) -> tuple[Value, Value]:
    return ops.elementwise("cos", angle), ops.elementwise("sin", angle)


def _stretch(x: Value) -> tuple[Value, Value]:
    return ops.elementwise("cosh", x), ops.elementwise("sinh", x)
