"""Meshes in one process, and two ranks on loopback: through NCCL with two GPUs, or else Gloo."""

from pathlib import Path

import numpy as np
import pytest
import torch
from graph_support import assert_close
from mesh.launching import run_on_two_ranks
from support import assert_same_results
from torch import nn

import tilecast as tc


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """With a sum over the columns, and then a gather of unequal shards."""
    layers = nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 64), nn.LayerNorm(64), nn.Linear(64, 301)
    model, x = nn.Sequential(*layers).eval().requires_grad_(False), torch.randn(3, 5, 32)
    folder = tmp_path_factory.mktemp("mesh")
    tc.compile(model, (x,)).save(folder / "model.tcast")
    np.save(folder / "x.npy", x.numpy())
    return folder, x, model(x)


def test_a_grid_in_one_process(saved, device):
    folder, x, expected = saved
    program = tc.load(folder / "model.tcast", device="cuda", mesh=tc.Mesh((2, 2)))
    result = program(x.to(device.place))
    assert result.device == device.place
    assert_same_results(result, expected)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="NCCL needs a GPU for each rank")
def test_two_ranks(saved):
    folder, _, expected = saved
    run_on_two_ranks(Path(__file__).with_name("rank_script.py"), folder)
    for rank in (0, 1):
        seen = np.load(folder / f"{rank}.npz")
        assert "all_reduce" in seen["steps"].item() and "all_gather" in seen["steps"].item()
        assert_close(seen["columns"], expected.numpy())
        assert_close(seen["rows"], expected.numpy())
