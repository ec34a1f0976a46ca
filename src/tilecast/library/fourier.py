"""Fourier transforms. A last axis of size 2 holds real and imaginary parts; one of size 1, reals.

Short transforms are matrix products. Longer ones of a fixed length are split into short ones.
"""

import math
from collections.abc import Sequence

from tilecast.ir import ops
from tilecast.ir.dtypes import F64, DType
from tilecast.ir.graph import Value, require
from tilecast.ir.ops.windows import stretch
from tilecast.ir.sizes import Shape, Size, maximum
from tilecast.library.complex_numbers import Complex
from tilecast.library.movement import take_by_formula

_LONGEST_PRODUCT = 512  # beyond this, making the matrix costs more than the passes of a split


def dft(x: Value, axis: int, length: Size | None = None, one_sided: bool = False) -> Value:
    """The signal is cut, or padded with zeros, to `length`. One side is `length // 2 + 1` bins."""
    length = x.shape[axis] if length is None else length
    bins = length // 2 + 1 if one_sided else length
    return _paired(_transform(*_parts(x, axis, length), bins).parts, axis, x.dtype)


def inverse_dft(x: Value, axis: int, length: Size | None = None) -> Value:
    """Divides by the length, so that it undoes `dft`."""
    length = x.shape[axis] if length is None else length
    real, imaginary = _parts(x, axis, length)
    signal = _transform(real, imaginary and -imaginary, length).conjugate()
    return _paired([part / length for part in signal.parts], axis, x.dtype)


def inverse_real_dft(x: Value, axis: int, length: Size | None = None) -> Value:
    """The real signal that has this one-sided spectrum. Its last axis has size 1."""
    length = 2 * (x.shape[axis] - 1) if length is None else length
    real, imaginary = _parts(x, axis, length // 2 + 1)
    bins = ops.arange(length // 2 + 1)
    has_mirror = bins.differs(0) & (2 * bins).differs(length)

    def folded(part: Value) -> Value:
        return stretch(ops.select(has_mirror, 2 * part, part), part.rank - 1, 0, length)

    signal = _transform(folded(real), imaginary and -folded(imaginary), length)
    return _paired([signal.real / length], axis, x.dtype)


def stft(x: Value, frame: Size, hop: Size, window: Value | None, one_sided: bool) -> Value:
    """From [..., samples, parts] to [..., frames, bins, 2]. Only whole frames count."""
    axis = x.rank - 2
    count = (x.shape[axis] - frame) // hop + 1
    frames = take_by_formula(x, axis, (count, frame), ops.position(0) * hop + ops.position(1))
    if window:
        frames = ops.widen(frames) * ops.reshape(ops.widen(window), (frame, 1))
    return ops.cast(dft(frames, axis + 1, one_sided=one_sided), x.dtype)


def _parts(x: Value, axis: int, length: Size) -> tuple[Value, Value | None]:
    """With the axis to transform last."""
    require(x.shape[-1] in (1, 2), f"the last axis of {x.type} is not of reals or of pairs")
    require(axis < x.rank - 1, "the axis of real and imaginary parts cannot be transformed")
    x = stretch(ops.widen(x), axis, 0, length)

    def part(number: int) -> Value:
        return ops.moved(ops.reshape(ops.narrow(x, -1, number, 1), x.shape[:-1]), axis, -1)

    return part(0), part(1) if x.shape[-1] == 2 else None


def _paired(parts: Sequence[Value], axis: int, dtype: DType) -> Value:
    moved = [ops.moved(part, -1, axis) for part in parts]
    return ops.cast(ops.concat([ops.reshape(part, (*part.shape, 1)) for part in moved], -1), dtype)


def _transform(real: Value, imaginary: Value | None, bins: Size) -> Complex:
    """The first bins of the transform along the last axis."""
    length = real.shape[-1]
    if not isinstance(length, int) or length <= _LONGEST_PRODUCT:
        return _by_product(real, imaginary, bins)
    factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    signal = Complex(real, imaginary) if imaginary else Complex.of(real)
    spectrum = _by_factors(signal, factor) if factor > 1 else _by_chirp(signal, length)
    return Complex(*(ops.narrow(part, -1, 0, bins) for part in spectrum.parts))


def _by_product(real: Value, imaginary: Value | None, bins: Size) -> Complex:
    *outer, length = real.shape
    matrix = _roots(length, (length, bins), ops.position(0) * ops.position(1), real.dtype)

    def times(x: Value, roots: Value) -> Value:
        return ops.reshape(ops.matmul(ops.with_rank(x, max(x.rank, 2)), roots), (*outer, bins))

    a, b = (times(real, roots) for roots in matrix.parts)
    if imaginary is None:
        return Complex(a, b)
    c, d = (times(imaginary, roots) for roots in matrix.parts)
    return Complex(a - d, b + c)


def _by_factors(signal: Complex, rows: int) -> Complex:
    """Cooley and Tukey's: transform the columns of a matrix, turn each element, then the rows."""
    *outer, length = shape = signal.real.shape
    columns = length // rows

    def transposed(z: Complex, height: Size, width: Size) -> tuple[Value, Value]:
        a, b = (ops.swap_axes(ops.reshape(x, (*outer, height, width)), -1, -2) for x in z.parts)
        return a, b

    turns = _roots(length, (columns, rows), ops.position(0) * ops.position(1), signal.real.dtype)
    halfway = _transform(*transposed(signal, rows, columns), rows) * turns
    spectrum = _transform(*transposed(halfway, columns, rows), columns)
    return Complex(*(ops.reshape(part, shape) for part in transposed(spectrum, rows, columns)))


def _by_chirp(signal: Complex, length: int) -> Complex:
    """Bluestein's, for a prime length: a circular convolution whose length is a power of two."""
    padded, dtype, at = 1 << (2 * length).bit_length(), signal.real.dtype, ops.position(0)
    chirp = _roots(2 * length, (length,), at * at, dtype)
    lag = (at + padded // 2) % padded - padded // 2
    taps = _transform(*_roots(2 * length, (padded,), lag * lag, dtype).conjugate().parts, padded)
    real, imaginary = (stretch(part, part.rank - 1, 0, padded) for part in (signal * chirp).parts)
    product = _transform(real, imaginary, padded) * taps
    convolved = _transform(*product.conjugate().parts, length).conjugate()
    return Complex(*(part / padded for part in convolved.parts)) * chirp


def _roots(order: Size, shape: Shape, exponent: Size, dtype: DType) -> Complex:
    """exp(-2 pi i * exponent / order), where `exponent` follows from `ops.position`."""
    steps = ops.arange(order)
    angles = ops.cast(steps, F64) * (-2 * math.pi) / order
    # On the axes they are exact, so that the first and the middle bin of a real signal are real.
    is_real, is_imaginary = (2 * steps).equals(order), abs(4 * steps - 2 * order).equals(order)
    real = ops.select(is_imaginary, 0, ops.elementwise("cos", angles))
    imaginary = ops.select(is_real, 0, ops.elementwise("sin", angles))
    places = exponent % maximum(order, 1)
    return Complex(
        *(take_by_formula(ops.cast(table, dtype), 0, shape, places) for table in (real, imaginary))
    )
