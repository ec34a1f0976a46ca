import numpy as np
import pytest
from graph_support import ROWS, assert_close, build, native, random_arguments, sizes_of

from tilecast.library import fourier


def run(function, *shapes, rows=3):
    graph, sizes = build(function, *shapes), sizes_of(rows, 1)
    arguments = random_arguments(graph, sizes)
    return *native(graph)(arguments, sizes), *arguments


def complex_of(x):
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def pairs_of(x):
    return np.stack([x.real, x.imag], -1).astype(np.float32)


@pytest.mark.parametrize(
    "length", [1, 20, 600, pytest.param(521, marks=pytest.mark.slow, id="prime")]
)
def test_a_transform_and_its_inverse_match_numpy(length):
    ours, back, x = run(lambda x: (fourier.dft(x, 1), fourier.inverse_dft(x, 1)), (2, length, 2))
    assert_close(ours, pairs_of(np.fft.fft(complex_of(x))))
    assert_close(back, pairs_of(np.fft.ifft(complex_of(x))))


@pytest.mark.parametrize("rows", [1, 6, 7])
def test_the_length_may_be_a_symbol(rows):
    ours, x = run(lambda x: fourier.dft(x, 0, one_sided=True), (ROWS, 3, 1), rows=rows)
    assert_close(ours, pairs_of(np.fft.rfft(x[..., 0], axis=0)))
    assert not ours[0, :, 1].any() and (rows % 2 or not ours[-1, :, 1].any())


@pytest.mark.parametrize("length", [None, 5, 13])
def test_a_real_signal_comes_back_from_one_side(length):
    ours, x = run(lambda x: fourier.inverse_real_dft(x, 0, length), (5, 2))
    assert_close(ours[..., 0], np.fft.irfft(complex_of(x), length).astype(np.float32))


def test_frames_are_windowed():
    ours, x, window = run(lambda x, w: fourier.stft(x, 8, 3, w, True), (2, ROWS, 1), (8,), rows=21)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 8, 1)[:, ::3]
    assert_close(ours, pairs_of(np.fft.rfft(frames * window)))
