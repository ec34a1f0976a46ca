"""Complex numbers inside a function, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_support import arrays, assert_file_matches_xla, assert_matches_xla

import tilecast as tc

FORMULAS = [
    *(lax.exp, lax.expm1, lax.log, lax.log1p, lax.sqrt, lax.rsqrt, lax.sin, lax.cos, lax.tan),
    *(lax.tanh, lax.sign, lax.abs, lax.conj, jnp.square, jnp.angle, lambda z: z**3),
    lambda z: z ** z[::-1],
    lambda z: (1 - 2j) / z - z,
    lambda z: jnp.where(z == z[0], 1j, jnp.maximum(z, z[::-1])),
]
TABLE = np.exp(1j * np.arange(120)).astype("complex64").reshape(6, 20)


def on_parts(*functions):
    def whole(real, imaginary):
        results = [function(lax.complex(real, imaginary)) for function in functions]
        return [(jnp.real(result), jnp.imag(result)) for result in results]

    return whole


def test_formulas(tmp_path):
    assert_file_matches_xla(on_parts(*FORMULAS), arrays((40,), (40,)), tmp_path, tolerance=2e-5)


def test_cuts_zeros_and_large_numbers():
    z = np.array([-4, complex(-4, -0.0), 0, 3e30 + 4e30j, 1e-30j, 100 + 1j], "complex64")
    functions = lax.sqrt, lax.abs, lax.log1p, lax.tanh, lambda z: z / (z + 1j)
    program = tc.compile(on_parts(*functions), (z.real.copy(), z.imag.copy()), check="off")
    wide = z.astype("complex128")
    expected = np.sqrt(wide), abs(wide), np.log1p(wide), np.tanh(wide), wide / (wide + 1j)
    for (real, imaginary), wanted in zip(program(z.real, z.imag), expected, strict=True):
        np.testing.assert_allclose(real + 1j * imaginary, wanted, rtol=1e-6)


def test_movement_products_and_bodies(tmp_path):
    functions = [
        lambda z: jnp.pad(jnp.concatenate([z.T, z.T[::-2]]), 1, constant_values=2j),
        lambda z: z @ TABLE + TABLE[0, :3].sum(),
        lambda z: z.sum(0) * z.prod(0),
        lambda z: z.at[jnp.array([1, 1])].add(z[jnp.array([2, 0])]),
        lambda z: lax.fori_loop(0, 3, lambda _, w: w * z + 1, z),
        lambda z: lax.cond(z[0, 0].real > 0, lambda: -z, lambda: z * 1j),
    ]
    assert_file_matches_xla(on_parts(*functions), arrays((3, 6), (3, 6)), tmp_path, tolerance=2e-5)


def test_fourier_transforms():
    functions = [
        jnp.fft.fft,
        jnp.fft.ifft2,
        lambda z: jnp.fft.rfft2(z.real),
        lambda z: jnp.fft.irfft2(jnp.fft.rfft2(z.imag), (5, 6)),
    ]
    inputs = arrays((2, 5, 6), (2, 5, 6))
    assert_matches_xla(on_parts(*functions), inputs, tolerance=2e-5)


def test_a_complex_result_is_refused():
    with pytest.raises(tc.UnsupportedError, match="result has the type complex<f32>"):
        tc.compile(jax.jit(lambda x: x * 1j), arrays((3,)))
