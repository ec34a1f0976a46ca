"""Each translation against PyTorch, at the example's sizes and at others."""

import pytest
import torch
from support import assert_matches_torch
from torch.nn import functional as F


def written(x, y):
    z = x.clone()
    z[:, 1:3] = 7
    z[0] += y[0]
    z[:, ::2] *= 2
    return z


def temporary(x, y):
    z = x + y
    z.mul_(3).relu_()
    return z


# Each takes two float tensors of one shape, and gives many results: exporting is the slow part.
FAMILIES = {
    "arithmetic": lambda x, y: [
        x + 2,
        torch.sub(x, y, alpha=3),
        1 - x,
        x * y,
        x / y,
        2 / x,
        -x,
        x.square(),
        x.sign(),
        x**3,
        x.abs() ** 0.5,
        x.abs() ** y,
        2**x,
        x % 0.7,
        x.fmod(y),
        x // 0.3,
        torch.div(x, y, rounding_mode="trunc"),
        torch.atan2(x, y),
        torch.max(x, y),
        x.clamp(-0.5, 0.2),
        x.clamp(min=y),
    ],
    "functions": lambda x, y: [
        getattr(x, name)()
        for name in [
            "abs",
            "ceil",
            "cos",
            "erf",
            "exp",
            "expm1",
            "floor",
            "log",
            "log1p",
            "log2",
            "log10",
            "reciprocal",
            "round",
            "rsqrt",
            "sigmoid",
            "sin",
            "sqrt",
            "tanh",
            "trunc",
        ]
    ],
    "activations": lambda x, y: [
        f(x * 4)
        for f in (
            F.relu,
            F.relu6,
            F.gelu,
            F.silu,
            F.leaky_relu,
            F.hardtanh,
            F.elu,
            F.softplus,
            F.hardswish,
            F.mish,
        )
    ],
    "logic": lambda x, y: [
        x > y,
        x <= 0,
        x.int() == y.long(),
        x.int() < 0.5,
        (x > 0) & (y > 0),
        ~(x > 0) ^ (y > 0),
        torch.logical_or(x.int(), y),
        (x > 0) + (y > 0),
        (x > 0) * (y > 0),
        x.log().isnan(),
        (x / 0).isinf(),
        torch.where(x > 0, 1, y),
        x.masked_fill(y > 0, -2),
        x.int() << 2,
    ],
    "promotion": lambda x, y: [
        x.int() * 1.5,
        x.int() / 2,
        x.half() + y,
        x.double() * y,
        x.bfloat16() * 3,
        x.half() + y[0, 0],
        (x > 0).sum(),
        x.long() ** 2,
        x.to(torch.int8).abs().to(torch.uint8) - 3,
    ],
    "sizes": lambda x, y: [
        x * x.shape[1],
        x / x.shape[0],
        x * x.shape[1] ** -0.5,
        x.shape[1] + 1,
        x[:, x.shape[1] // 2 :],
    ],
    "creation": lambda x, y: [
        torch.zeros_like(x),
        x.new_ones(3),
        torch.full(x.shape, 2.5),
        torch.arange(x.shape[1]),
        torch.arange(1, x.shape[1], 2),
        torch.arange(0, 1, 0.25),
        x.tril(),
        x.triu(1),
        x[:, :1] * torch.tensor([1.0, 2.0]),
    ],
    "movement": lambda x, y: [
        x.T,
        x.flatten(),
        x[None].expand(2, -1, -1).permute(2, 0, 1),
        x[1],
        x[:, -1],
        x[:, 1:],
        x[:, -2:],
        x[::2, :100],
        x.narrow(1, 1, 2),
        x.flip(0, 1),
        x.repeat(2, 1, 3),
        torch.cat([x, y.int()], 1),
        torch.stack([x, y], -1),
        torch.stack([x, y]).unbind(),
        x[:, :4].chunk(2, 1),
        F.pad(x, (2, -1, 0, 1), value=3),
    ],
    "indexing": lambda x, y: [
        x[(y > 0).long()],
        x[:, (y > 0).long() - 1],
        x[(y > 0).long(), (x > 0).long()],
        x[None, :, None][(y > 9).long(), :, (y > 9).long()],
        x.gather(1, (y > 0).long()),
        x.index_select(1, (y[0] > 0).int()),
    ],
    "reductions": lambda x, y: [
        x.sum(),
        x.sum(0),
        x.mean(-1, keepdim=True),
        x.prod(0),
        x.amax((0, 1)),
        x.min(),
        tuple(x.max(1)),
        x.int().argmin(0),
        x.argmax(),
        (x > 1).any(1),
        x.all(),
        x.cumsum(1),
        x.cumprod(0),
        x.var(1),
        x.std(0),
        x.norm(dim=1),
        x.norm(1),
        F.normalize(x, p=3),
        x.softmax(0),
        x.log_softmax(1),
    ],
    "products": lambda x, y: [
        x @ y.T,
        x @ y[0],
        x[0] @ y.T,
        x[0] @ y[0],
        F.linear(x, y, y[:, 0]),
        torch.addmm(x[:, 0], x, y.T, beta=2, alpha=3),
        torch.bmm(x[None], y.T[None]),
        torch.einsum("ij,kj->ki", x, y),
        x.double() @ y.double().T,
    ],
    "norms": lambda x, y: [
        F.layer_norm(x, x.shape[1:], y[0], y[1]),
        F.rms_norm(x, x.shape[1:]),
        F.batch_norm(x, y[0], y[1].abs(), y[0], y[1]),
    ],
    "in_place_through_views": written,
    "in_place_on_a_temporary": temporary,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_torch(family):
    example, other = tuple(torch.randn(2, 3, 7)), tuple(torch.randn(2, 5, 19))
    assert_matches_torch(FAMILIES[family], example, other)
