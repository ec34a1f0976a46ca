"""Experts, recurrent layers and host steps, against PyTorch."""

import pytest
import torch
from support import assert_matches_torch
from torch import nn


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(32, 5), nn.Parameter(torch.randn(5, 32, 24) / 6)

    def forward(self, x):
        shares, chosen = self.router(x).softmax(-1).topk(2)
        results = x[:, None, None] @ self.experts[chosen]
        return (shares[..., None] * results.squeeze(2)).sum(1)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("16bit", 3e-2)])
def test_a_mixture_of_experts(precision, tolerance, assert_kernels_compile):
    calls = [(torch.randn(rows, 32),) for rows in (7, 1, 40)]
    precisions = {"*": precision, "router": "float32"}
    assert_matches_torch(
        Mixture(), *calls, tolerance=tolerance, precision=precisions, device="cuda"
    )
    assert_kernels_compile()


def test_a_recurrent_layer():
    calls = [(torch.randn(*sizes, 5),) for sizes in ((3, 2), (1, 4))]
    assert_matches_torch(nn.LSTM(5, 12), *calls, device="cuda")


def test_an_op_that_falls_back_on_torch():
    def factorise(x):
        return torch.linalg.qr(x.tanh())[1] * 2

    calls = [(torch.randn(rows, 3),) for rows in (5, 9, 9, 9)]
    assert_matches_torch(factorise, *calls, fallback=True, device="cuda")
