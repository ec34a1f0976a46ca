"""Helpers for comparing native code with PyTorch."""

import torch
from graph_support import assert_close
from torch.utils import _pytree as pytree

import tilecast as tc
from tilecast.runtime.tensors import to_numpy


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def as_module(model):
    return (model if isinstance(model, torch.nn.Module) else Function(model)).eval()


def assert_same_results(actual, expected, tolerance=None):
    (ours, our_structure), (theirs, their_structure) = map(pytree.tree_flatten, (actual, expected))
    assert our_structure == their_structure
    for a, b in zip(ours, theirs, strict=True):
        if isinstance(b, torch.Tensor):
            assert_close(to_numpy(a, "actual"), to_numpy(b, "expected"), tolerance)
        else:
            assert a == b


def assert_matches_torch(model, example, *others, tolerance=None, **options):
    """Compile on `example`, then compare on it and on `others`. Gives the program."""
    module = as_module(model)
    program = tc.compile(module, example, **options)
    for inputs in (example, *others):
        args, kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
        actual = program(*args, **kwargs)
        with torch.no_grad():
            assert_same_results(actual, module(*args, **kwargs), tolerance)
    return program
