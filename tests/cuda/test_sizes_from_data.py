import torch
from support import assert_matches_torch


def test_sizes_from_data_and_a_branch():
    def model(x):
        kept = x[x > 0].unique()
        return kept * 2, torch.cond(kept.sum() > 1, torch.sin, torch.cos, (x,))

    x = (torch.randn(3, 9) * 2).round()
    assert_matches_torch(model, (x,), (-x.abs(),), (x[:2] + 1,), device="cuda")
