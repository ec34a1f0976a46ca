"""A small model with a check, two products and a norm."""

import torch
from torch import nn


def network():
    layers = nn.Embedding(50, 32), nn.Linear(32, 48), nn.LayerNorm(48), nn.Linear(48, 17)
    return nn.Sequential(*layers).eval().requires_grad_(False)


def ids(*shape):
    return torch.randint(50, shape)
