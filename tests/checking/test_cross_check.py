"""The check of each compile: what it catches, and what it lets pass."""

import math
import warnings
from collections import OrderedDict
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import as_module
from torch import nn
from torch.nn import functional as F

import tilecast as tc
from tilecast.frontends.pytorch import substitutes
from tilecast.frontends.pytorch.aten import registry
from tilecast.frontends.stablehlo import polymorphism
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64

ZEROS = torch.zeros(2, 6)


def layered(function):
    """With the function as `block.faulty`, between modules that are right."""
    block = nn.Sequential(OrderedDict(first=nn.Identity(), faulty=as_module(function)))
    return nn.Sequential(
        OrderedDict(start=nn.ReLU(), block=block, end=as_module(lambda y: y[0] * 2))
    )


def differing(eager, exported):
    return layered(lambda x: (exported if torch.compiler.is_exporting() else eager)(x))


def test_a_mismatch_warns_or_raises_or_is_not_looked_for():
    model, message = differing(torch.tanh, torch.sin), "first module that diverges is block.faulty"
    with pytest.warns(
        tc.MismatchWarning, match=f"relative error .* random values.*{message}"
    ) as seen:
        program = tc.compile(model, (ZEROS,))
    assert [it.filename for it in seen] == [__file__] and program(ZEROS).shape == (6,)
    with pytest.raises(tc.ModelError, match=message):
        tc.compile(model, (ZEROS,), check="error")
    with warnings.catch_warnings(action="error"):
        tc.compile(model, (ZEROS,), check="off")
    with pytest.raises(tc.OptionError, match="check is True; use 'warn' or 'error' or 'off'"):
        tc.compile(model, (ZEROS,), check=True)


@pytest.mark.parametrize(
    ("eager", "exported", "message"),
    [
        (lambda x: x * (x.shape[1] == 6), lambda x: x * 1, r"random values .* \[3, 5\]"),
        (lambda x: x + (x == 0).all(), lambda x: x + 0, "the example's values"),
        (lambda x: x[:, 1:], lambda x: x[:, 2:], r"has shape \[4\] in place of \[5\]"),
        (lambda x: x.double(), lambda x: x * 1, "is float32 in place of float64"),
        (lambda x: x + 1, lambda x: x / 0, "is not finite"),
        (lambda x: x * 1.001, lambda x: x * 1, "relative error of 0.001"),
    ],
)
def test_each_kind_of_difference_is_told(eager, exported, message):
    with pytest.raises(tc.ModelError, match=f"{message}.*block.faulty"):
        tc.compile(differing(eager, exported), (ZEROS,), check="error")


def test_it_catches_a_branch_on_a_symbolic_size_of_jax(monkeypatch):
    def function(x):
        with jax.named_scope("embed"):
            x = jax.jit(jnp.tanh)(x)
        with jax.named_scope("even"):
            x = jnp.pad(x, ((0, 0), (0, 1))) if x.shape[1] % 2 else x + 0
        return x.mean(1)

    example = (np.ones((2, 6), np.float32),)
    tc.compile(function, example, check="error")
    monkeypatch.setattr(polymorphism, "refusing", lambda *_: nullcontext())
    with pytest.raises(tc.ModelError, match="first module that diverges is even"):
        tc.compile(function, example, check="error")


def test_it_catches_a_lost_alias(monkeypatch):
    def block(x):
        h = x * 3
        out = F.dropout(h, training=False)
        out += x
        return out + h

    monkeypatch.delitem(substitutes._SUBSTITUTES, F.dropout)
    with pytest.raises(tc.ModelError, match=r"diverges is block\.faulty"):
        tc.compile(layered(block), (ZEROS,), check="error")


def resized_by_the_scales(out, x, size, *scales):
    """Torch ignores the scale of an axis that keeps or doubles its size."""
    for axis, scale in (2, 1.1), (3, 2.0):
        places = ops.cast(ops.cast(ops.arange(out.shape[axis]), F32) / scale, I64)
        x = ops.moved(ops.Gather()(ops.moved(x, axis, 0), places), 0, axis)
    return x


@pytest.mark.parametrize(
    ("op", "fault", "function", "example"),
    [
        (
            "log2",
            lambda out, x: ops.log(x) * (1 / math.log(2)),
            lambda x: x.log2().floor(),
            torch.tensor([[8192.0, 3.0]]),
        ),
        (
            "logical_not",
            lambda out, x: ops.elementwise("not", x),
            lambda x: x.clone().logical_not_(),
            torch.tensor([[0, 3]]),
        ),
        (
            "_weight_norm",
            lambda out, v, g, dim: v * g * ops.rsqrt(ops.reduce("add", v * v, [0, 1])),
            nn.utils.parametrizations.weight_norm(nn.Linear(6, 4), dim=-2),
            ZEROS,
        ),
        (
            "upsample_nearest2d",
            resized_by_the_scales,
            lambda x: F.interpolate(x, scale_factor=(1.1, 2.0)),
            torch.zeros(1, 2, 7, 5),
        ),
    ],
)
def test_it_catches_a_wrong_translation(monkeypatch, op, fault, function, example):
    tc.compile(layered(function), (example,), check="error")
    monkeypatch.setitem(registry._TRANSLATIONS, op, fault)
    with pytest.raises(tc.ModelError, match=r"diverges is block\.faulty"):
        tc.compile(layered(function), (example,), check="error")


def chaotic(x):
    for _ in range(8):
        x = (x @ torch.linspace(-9, 9, 36).reshape(6, 6).cos() * 9).sin()
    return x


@pytest.mark.parametrize(
    "model",
    [
        chaotic,
        lambda x: F.layer_norm(x + 1e5, (6,)),
        lambda x: F.group_norm(x[..., None] + 5, 1),
        lambda x: x.softmax(-1).sum(-1) - 1,
        lambda x: (x.softmax(-1).cumsum(-1) * 6).floor(),
        lambda x: (x > 0).long().repeat(1, 9).topk(5).indices,
        lambda x: (x.log(), x.masked_fill(x < 0, -math.inf), x.bfloat16().softmax(-1)),
    ],
)
def test_rounding_raises_no_alarm(model):
    tc.compile(as_module(model), (ZEROS,), check="error")


def test_a_large_example_is_tried_small_and_with_its_parity():
    def model(x):
        if not torch.compiler.is_exporting():
            shapes.add(tuple(x.shape))
        return x @ x.mT

    shapes = set()
    tc.compile(as_module(model), (torch.zeros(1, 1, 1).expand(16, 2049, 8),))
    assert max(batch * length for batch, length, _ in shapes) < 6000
    assert {length % 2 for _, length, _ in shapes if length > 16} == {0, 1}


def test_values_that_the_model_cannot_take_are_passed_over():
    def newton(x):  # for a negative number it never ends
        is_off = lambda y: ~(jnp.abs(y * y - x) < 1e-3).all()  # noqa: E731
        return jax.lax.while_loop(is_off, lambda y: (y + x / y) / 2, jnp.ones_like(x))

    tc.compile(newton, (np.zeros(8, np.float32),), check="error")
    tc.compile(as_module(lambda x: x[x[:, 0].mul(9).long()]), (ZEROS,), check="error")
