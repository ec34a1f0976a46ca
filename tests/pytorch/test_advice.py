"""A model that cannot be captured is told the cause, and what would help."""

import warnings

import numpy as np
import pytest
import torch
from support import as_module
from torch import nn

import tilecast as tc
from tilecast.frontends.pytorch.aten import registry

X = torch.ones(2, 4)


def quantised():
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 2)))


def raising(error):
    def function(x):
        raise error

    return as_module(function)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (quantised, "^0: this Linear is quantised; compile the float model, with precision='8bit'"),
        (lambda: nn.Sequential(nn.LazyLinear(2)), "^0: .* no weights yet; call the model once"),
        (lambda: torch.jit.script(nn.ReLU()), "is TorchScript"),
        (lambda: as_module(lambda x: x if x.sum() > 0 else -x), r"^test_advice.py:\d+: .*branch"),
        (lambda: as_module(lambda x: x * np.sum(x.numpy())), "hands a tensor to NumPy"),
        (lambda: as_module(lambda x: (x, object())), "return tensors"),
        (lambda: nn.Linear(3, 2), "fails on the example in PyTorch too"),
        (lambda: raising(KeyError("size")), "KeyError: 'size'; it fails on the example"),
        (lambda: raising(StopIteration()), "StopIteration; it fails on the example"),
        (lambda: raising(MemoryError()), "memory ran out"),
        (lambda: nn.ModuleList([nn.ReLU()]), 'missing the required "forward"'),
    ],
)
def test_the_advice_fits_the_cause(make, message):
    with warnings.catch_warnings(action="ignore"):  # of what torch has deprecated
        model = make()
    with pytest.raises(tc.Error, match=message) as caught:
        tc.compile(model, (X,))
    assert ("branch" in caught.value.fix) == ("branch" in message)


def test_a_translation_that_fails_names_its_op_and_place(monkeypatch):
    monkeypatch.setitem(registry._TRANSLATIONS, "tanh", lambda out, x: {}["mode"])
    with pytest.raises(tc.UnsupportedError, match=r"^0: aten\.tanh\.default is not supported"):
        tc.compile(nn.Sequential(nn.Tanh()), (X,))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {1: X}, "keyword"),
        (lambda: (torch.ones(1).expand(2**20, 2**20, 2**10),), "of memory are needed"),
        (lambda: (np.broadcast_to(np.ones(1, ">f4"), (2**20, 2**30)),), "of memory are needed"),
        (lambda: (np.array(["text"]),), "unsupported type str"),
        (lambda: (np.array(["text"], "T"),), "unsupported type StringDType"),
    ],
)
def test_an_example_that_cannot_be_used_is_refused(make, message):
    with pytest.raises(tc.Error, match=message):
        tc.compile(nn.ReLU(), make())


def test_an_example_may_be_big_endian():
    x = np.array([[-1, 2], [3, -4]], ">f4")
    assert tc.compile(nn.ReLU(), (x,))(x).tolist() == [[0, 2], [3, 0]]
