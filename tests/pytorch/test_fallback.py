"""Ops that run in torch, and assertions that run in the program."""

import pytest
import torch
from support import as_module, assert_matches_torch, assert_same_results

import tilecast as tc


def factorise(x):
    q, r = torch.linalg.qr(x.tanh())
    return q @ r + torch.special.zeta(x.abs() + 2, x.shape[0] ** 0.5), r


def test_an_op_with_no_translation_runs_in_torch_when_asked(tmp_path):
    example = (torch.randn(5, 3),)
    with pytest.raises(tc.UnsupportedError, match=r"linalg_qr.*fallback=True"):
        tc.compile(as_module(factorise), example)
    program = assert_matches_torch(factorise, example, (torch.randn(9, 3),), fallback=True)
    assert "torch aten.linalg_qr.default (host step)" in program.explain()
    with pytest.raises(tc.UnsupportedError, match="cannot hold the op torch aten"):
        program.save(tmp_path / "model.tcast")


@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: torch.randn_like(x) - torch.randn_like(x) + x * torch.rand(x.shape[0], 1),
        lambda x: torch.bernoulli(x.sigmoid()) + torch.randint(9, x.shape) + torch.normal(x, 2.0),
        lambda x: torch.empty_like(x).uniform_(2, 3) * torch.empty_like(x).normal_(),
    ],
)
def test_random_numbers_are_those_that_torch_would_draw(noisy):
    state = torch.get_rng_state()
    program = tc.compile(as_module(noisy), (torch.ones(2, 4),), check="error")
    assert torch.equal(torch.get_rng_state(), state)
    results = []
    for run in program, noisy:
        torch.manual_seed(3)
        results.append([run(torch.ones(3, 4)) for _ in range(2)])
    assert_same_results(*results)


def test_a_draw_in_the_shape_of_a_view_passes_the_check():
    program = tc.compile(
        as_module(lambda x: torch.randn_like(x.T)), (torch.ones(2, 4),), check="error"
    )
    assert program(torch.ones(100, 50)).std() == pytest.approx(1, abs=0.05)


def test_a_failure_in_torch_is_an_input_error():
    model = as_module(lambda x: torch.multinomial(x, 1))
    program = tc.compile(model, (torch.ones(2, 3),), fallback=True)
    with pytest.raises(tc.InputError, match="multinomial"):
        program(-torch.ones(2, 3))
    assert program(torch.eye(3)).tolist() == [[0], [1], [2]]


@pytest.mark.parametrize("finds_a_size", [False, True])
def test_an_assertion_on_values_is_checked_at_each_call(finds_a_size, tmp_path):
    def root(x):
        torch._check_tensor_all(x >= 0, lambda: f"a value is negative: {x}")
        return x[x > 1].sqrt() if finds_a_size else x.sqrt()

    assert_matches_torch(root, (torch.rand(4) * 2,)).save(tmp_path / "model.tcast")
    program = tc.load(tmp_path / "model.tcast")
    with pytest.raises(tc.InputError, match="a value is negative"):
        program(torch.tensor([4.0, -1.0, 2.0]))
    assert program(torch.tensor([4.0, 9.0])).tolist() == [2, 3]
