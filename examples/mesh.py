"""Shard an unmodified model over two devices, in one process or in one each.

python examples/mesh.py
torchrun --nproc-per-node 2 examples/mesh.py
"""

import torch
from torch import nn

import tilecast as tc

torch.manual_seed(0)  # every rank must have the same weights and inputs
model = nn.TransformerEncoderLayer(256, nhead=4, dim_feedforward=1024, batch_first=True).eval()
x = torch.randn(3, 20, 256)

mesh = tc.Mesh((1, 2))  # rows split the batch, and columns split the weights
program = tc.compile(model, (x,), mesh=mesh)
report = tc.compare(model(x), program(x))

if 0 in mesh.local_devices:
    print(program.explain(), report, sep="\n")
