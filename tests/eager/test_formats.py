from pathlib import Path

import numpy as np
import pytest

import tilecast as tc

RECORDED = Path(__file__).parents[3] / "shared" / "data" / "block-float.npz"
MAGNITUDE_BITS = {"bfloat8_b": 7, "bfloat4_b": 3}


def rounded_in_integers(x, kept):
    """The format's definition, on the bits of rows whose length is a multiple of 16."""
    bits = x.view(np.uint32).astype(np.int64).reshape(-1, 16)
    exponent = bits >> 23 & 255
    shared = exponent.max(-1, keepdims=True)
    significand = np.where(exponent > 0, bits & 0x7FFFFF | 0x800000, 0)
    whole, rest = np.divmod(significand >> np.minimum(shared - exponent, 63), 1 << 24 - kept)
    whole += (rest > 1 << 23 - kept) | ((rest == 1 << 23 - kept) & (whole % 2 == 1))
    signed = np.minimum(whole, 2**kept - 1) * np.where(bits >> 31, -1, 1)
    return np.ldexp(signed.astype(float), shared - 126 - kept).astype(np.float32).reshape(x.shape)


@pytest.mark.parametrize("dtype", MAGNITUDE_BITS)
def test_every_exponent_rounds_as_defined(dtype):
    random = np.random.default_rng(0)
    exponents = np.arange(255).repeat(8)[:, None] - random.integers(0, 4, (2040, 16)) ** 3
    fractions = random.integers(1 << 23, size=exponents.shape)
    fractions[::2] &= 0x7F0001  # ties, and near ties whose last bit the shift loses
    fractions[1::8], fractions[3::8] = 0, 0x7FFFFF
    signs = random.integers(2, size=exponents.shape)
    x = (signs << 31 | exponents.clip(0) << 23 | fractions).astype(np.uint32).view(np.float32)
    x = x.reshape(-1, 32)
    wanted = rounded_in_integers(x, MAGNITUDE_BITS[dtype])
    np.testing.assert_array_equal(
        tc.tensor(x, dtype).numpy().view(np.uint32), wanted.view(np.uint32)
    )


def test_what_is_not_finite_wipes_out_only_its_own_block():
    x = np.ones(40, np.float32)
    x[[0, 16]] = -np.inf, np.nan
    wanted = [-np.inf, *[0] * 15, np.nan, *[0] * 15, *[1] * 8]
    np.testing.assert_array_equal(tc.tensor(x, "bfloat8_b").numpy(), wanted)


@pytest.mark.parametrize(
    ("dtype", "size"), [("bfloat8_b", 1088), ("bfloat4_b", 576), ("bfloat16", 2048)]
)
def test_a_tile_takes_its_real_size(dtype, size):
    assert tc.tensor(np.ones((32, 32), np.float32), dtype).nbytes == size


@pytest.mark.skipif(not RECORDED.exists(), reason="needs conversions that ttnn recorded")
def test_conversions_match_the_recorded_ones():
    recorded = np.load(RECORDED)
    for key in (it for it in recorded if not it.endswith(".input")):
        name, dtype = key.split(".")
        ours = tc.tensor(recorded[f"{name}.input"], dtype).numpy().astype(np.float32)
        np.testing.assert_array_equal(ours.view(np.uint32), recorded[key].view(np.uint32), key)
