"""What `compile` and `load` make of their keywords."""

import torch
from torch import nn

import tilecast as tc


def test_winograd_can_be_turned_off_and_on_again(tmp_path):
    path, model = tmp_path / "m.tcast", nn.Conv2d(32, 32, 3)
    program = tc.compile(model, (torch.ones(1, 32, 6, 6),), winograd=False)
    program.save(path)
    assert "winograd" not in program.explain() + tc.load(path).explain()
    assert "winograd" in tc.load(path, winograd=True).explain()
