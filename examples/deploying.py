"""Save a program, load it, and replace its weights in place."""

import tempfile
from pathlib import Path

import torch
from torch import nn

import tilecast as tc

model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 4))
x = torch.randn(8, 32)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "model.tcast")
    tc.compile(model, (x,)).save(path)
    program = tc.load(path)  # on any machine, with or without torch

print(f"loss before: {program(x).square().mean():.4f}")

# A step of training gives new weights. Any thread may call the program meanwhile: each call sees
# all the old weights or all the new, and nothing is compiled again.
model(x).square().mean().backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
program.update_weights(model.state_dict())

future = program.submit(x)
print(f"loss after: {future.result().square().mean():.4f}")
report = tc.compare(model(x), future.result())
print(report)
