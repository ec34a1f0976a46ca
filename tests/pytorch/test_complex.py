"""Complex numbers and Fourier transforms, against PyTorch."""

import pytest
import torch
from support import as_module, assert_matches_torch
from torch import fft

import tilecast as tc


def as_pairs(function):
    def paired(*inputs):
        return [
            torch.view_as_real(it.resolve_conj()) if it.is_complex() else it
            for it in function(*inputs)
        ]

    return paired


def test_arithmetic_and_movement():
    def compute(x, y):
        a, b = torch.complex(x, y), torch.polar(y.abs() + 1, x)
        moved = torch.cat([a, y], 1)[:, 1::2].T.flip(0)
        return [a * b, a / b, a - 2j, 3 * a + y, a.conj(), a.abs(), b.angle(), a.exp().imag, moved,
                a.sum(0), a @ b.mT, x.to(torch.complex64) * b[:1]]  # fmt: skip

    assert_matches_torch(
        as_pairs(compute), tuple(torch.randn(2, 3, 7)), tuple(torch.randn(2, 5, 4))
    )


def test_integers_join_as_data_and_stay_as_indices():
    def compute(x, n):
        z, target = torch.complex(x, -x), torch.complex(x, x)
        target[:, :2] = n[:, :2]
        return [torch.cat([z, n]), torch.stack([n > 0, z]), target, z.gather(1, n), z[n[0]],
                z.index_select(0, n[0])]  # fmt: skip

    assert_matches_torch(as_pairs(compute), (torch.randn(3, 4), torch.randint(1, 3, (3, 4))))


def test_a_table_of_rotations_that_is_kept_as_complex_numbers():
    class Rotary(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turns", torch.polar(torch.ones(16, 4), torch.randn(16, 4)))

        def forward(self, x):
            pairs = torch.view_as_complex(x.unflatten(-1, (4, 2)))
            return torch.view_as_real(pairs * self.turns[: x.shape[1]]).flatten(2)

    assert_matches_torch(Rotary(), (torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),))


def test_transforms():
    def compute(x):
        spectrum = fft.rfft(x, norm="ortho")
        window = torch.hann_window(8)
        return [
            spectrum,
            fft.irfft(spectrum),
            fft.ifft(fft.fft2(x), n=5, dim=0, norm="forward"),
            fft.irfft2(spectrum, (4, 9)),
            torch.stft(x, 8, 3, window=window, return_complex=True),
        ]

    assert_matches_torch(as_pairs(compute), (torch.randn(3, 20),), (torch.randn(2, 30),))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x * 1j, "returns complex numbers.*view_as_real"),
        (lambda x: (x * 1j).tanh().real, "aten.tanh.default of complex numbers"),
    ],
)
def test_what_has_no_translation_is_refused(model, message):
    with pytest.raises(tc.UnsupportedError, match=message):
        tc.compile(as_module(model), (torch.ones(3),))
