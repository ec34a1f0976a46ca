"""Fourier transforms. Torch's other forms decompose into these three."""

from collections.abc import Sequence
from typing import Any

from tilecast.frontends.pytorch.aten.complex_numbers import from_pairs, on_complex, pairs_of
from tilecast.ir import ops
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import product
from tilecast.library import fourier
from tilecast.library.complex_numbers import Complex


@on_complex("_fft_r2c")
def from_real(out: TensorType, x: Value, dims: Sequence[int], norm: int, one_sided: bool) -> Any:
    *others, last = dims
    pairs = fourier.dft(ops.reshape(x, (*x.shape, 1)), last, one_sided=one_sided)
    return from_pairs(_scaled(_along(pairs, others), x.type, dims, norm))


@on_complex("_fft_c2c")
def between_complex(
    out: TensorType, x: Complex, dims: Sequence[int], norm: int, ahead: bool
) -> Any:
    return from_pairs(_scaled(_along(pairs_of(x), dims, not ahead), out, dims, norm, not ahead))


@on_complex("_fft_c2r")
def to_real(out: TensorType, x: Complex, dims: Sequence[int], norm: int, length: Any) -> Value:
    *others, last = dims
    signal = fourier.inverse_real_dft(_along(pairs_of(x), others, True), last, out.shape[last])
    return _scaled(signal, out, dims, norm, is_inverse=True)


def _along(pairs: Value, axes: Sequence[int], is_inverse: bool = False) -> Value:
    for axis in axes:
        pairs = fourier.inverse_dft(pairs, axis) if is_inverse else fourier.dft(pairs, axis)
    return pairs


def _scaled(
    x: Value, signal: TensorType, axes: Sequence[int], norm: int, is_inverse: bool = False
) -> Value:
    """Torch divides by the root of the length `norm` times, and the library's inverse twice."""
    if not (roots := norm - 2 * is_inverse):
        return x
    length = ops.as_value(product(signal.shape[axis] for axis in axes), x.dtype)
    factor = ops.sqrt(length) if abs(roots) == 1 else length
    return x / factor if roots > 0 else x * factor
