import torch
from support import assert_matches_torch

import tilecast as tc


def test_a_mesh_shares_one_gpu():
    model = torch.nn.Sequential(torch.nn.Linear(4, 7), torch.nn.ReLU(), torch.nn.Linear(7, 3))
    options = {"mesh": tc.Mesh((2, 2)), "device": "cuda"}
    plan = assert_matches_torch(model, (torch.randn(3, 4),), **options).explain()
    assert "the batch is split" in plan and "all-reduces: 1," in plan
