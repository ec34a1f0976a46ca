"""Chains of slices, and writes through views whose elements may share memory."""

import pytest
import torch
from support import as_module, assert_matches_torch

import tilecast as tc


def test_the_size_after_a_chain_of_slices_is_one_short_formula():
    def cropped(x):
        for _ in range(12):
            x = x[:, 1:-1].tanh()
        return x

    program = assert_matches_torch(cropped, (torch.randn(2, 30),), (torch.randn(3, 7),))
    assert str(program._function.graph.outputs[0].shape[1]) == "max(0, s1 - 24)"


def test_a_write_under_a_mask_with_no_axes():
    def written(x):
        y = x + 1
        y[x.sum() > 0] = 3
        return y

    assert_matches_torch(written, (torch.ones(2, 3),), (-torch.ones(4, 2),))


def test_slices_with_bounds_on_either_side():
    def slices(x):
        bounds = None, -4, 2
        cuts = [x[:, start:end][:, 1:] for start in bounds for end in (None, -1, 3)]
        return *cuts, x[:, -3::4] * x

    assert_matches_torch(slices, *((torch.randn(2, it),) for it in (9, 2, 3, 5, 20)))


@pytest.mark.parametrize(("size", "step"), [(1, 3), (2, 2)])
def test_a_write_to_windows_keeps_what_lies_outside_them(size, step):
    def written(x):
        y = x + 1
        y.unfold(0, size, step)[1:].neg_()
        return y

    assert_matches_torch(written, (torch.randn(7, 3),), (torch.randn(11, 4),))


@pytest.mark.parametrize("view", [lambda y: y.unfold(0, 3, 1), lambda y: y.expand(2, -1)[:, 1:]])
def test_a_write_to_elements_that_share_memory_is_refused(view):
    def written(x):
        y = x + 1
        view(y).fill_(4)
        return y

    with pytest.raises(tc.ModelError, match=r"writes through.*clone"):
        tc.compile(as_module(written), (torch.randn(7),))
