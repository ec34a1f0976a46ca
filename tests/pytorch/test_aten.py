"""Each translation against PyTorch, at the example's sizes and at others."""

import pytest
import torch
from support import as_module, assert_matches_torch
from torch.nn import functional as F

import tilecast as tc


def written(x, y):
    z = x.clone()
    z[:, 1:3] = 7
    z[0] += y[0]
    z[:, ::2] *= 2
    z.diagonal(1, -1, -2).add_(1)
    z[None].diagonal(2, 1, 2).neg_()
    return z


def temporary(x, y):
    z = x + y
    z.mul_(3).relu_()
    return z


def places(x):
    return x.abs().long().clamp(max=2)


def assigned(x, y):
    a, b, c, d = (x.clone() for _ in range(4))
    a[torch.tensor([2, 0])] = y[:2]
    b[:, torch.tensor([-1, 1])] = y[:, :1]
    c[y > 0] = 3
    d[y[:, 0] > 0] = y[0]
    return a, b, c, d, x.index_put((places(x), places(y)), y, accumulate=True)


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
        (x > 0) << 2,
        (x > 0) >> places(y),
        (x * 3).int().logical_not_(),
        (x * 3).int().logical_and_(y.relu()),
        x.relu().logical_xor_((y * 3).long()),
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
        x.gather(-1, (y > 0).long()),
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
        F.scaled_dot_product_attention(*[x[:0, None]] * 3, y[:, :1, None] > 0),
    ],
    "norms": lambda x, y: [
        F.layer_norm(x, x.shape[1:], y[0], y[1]),
        F.rms_norm(x, x.shape[1:]),
        F.batch_norm(x, y[0], y[1].abs(), y[0], y[1]),
    ],
    "trigonometry": lambda x, y: [
        getattr(x, name)()
        for name in [
            "acos",
            "acosh",
            "asin",
            "asinh",
            "atan",
            "atanh",
            "cosh",
            "erfc",
            "exp2",
            "isfinite",
            "sinh",
            "tan",
        ]
    ],
    "smooth_activations": lambda x, y: [
        F.celu(x, 0.7),
        F.threshold(x, 0.2, 3),
        F.hardsigmoid(x * 4),
        F.logsigmoid(x * 50),
        F.softplus(x * 9, 2, 10),
        x.logsumexp(1),
        x.int() ** 0,
        x.round(decimals=1),
    ],
    "scatters": lambda x, y: [
        x.scatter(1, places(y), y),
        x.scatter(0, places(y)[:2, :3], 5),
        x.scatter_add(1, places(y)[:2], y),
        (x > 1).scatter_add(1, places(y), y > 1),
        x.scatter_reduce(0, places(y), y, "amax"),
        x.scatter_reduce(1, places(y), y, "mean", include_self=False),
        (x * 9).long().scatter_reduce(1, places(y), (y * 9).long(), "mean"),
        x.index_add(1, places(y[0]), y, alpha=2),
        x.index_copy(0, torch.tensor([2, 0]), y[:2]),
        x.index_fill(1, -places(y[0]), 4),
        x.masked_scatter(y > 0, y),
        F.one_hot(places(y), 4),
    ],
    "assignments": assigned,
    "sorting": lambda x, y: [
        tuple((x * 2).round().sort(stable=True)),
        tuple(x.log().sort(dim=0, descending=True, stable=True)),
        (x > 0).int().argsort(dim=1, stable=True),
        tuple(x.topk(2)),
        x.log().topk(3).values,
        x.log().topk(3, dim=0, largest=False).values,
    ],
    "windows": lambda x, y: [
        *(F.pad(x[None], (2, 1, 1, 0), mode) for mode in ("reflect", "replicate", "circular")),
        x.roll(9),
        x.roll((1, -2), (0, 1)),
        x.unfold(1, 3, 2),
        x.diagonal(1),
        (x + 1).as_strided((2, 3), (x.shape[1], 2), 1),
        (x + 1).T.as_strided((4, 2), (1, 1)),
        x.repeat_interleave(2, 0),
        x.tile(2),
        torch.meshgrid(x[0], y[:, 0], indexing="xy"),
        x[None].movedim(0, -1),
        x.diff(n=2, prepend=y),
    ],
    "resizing": lambda x, y: [
        F.interpolate(x[None, None], mode=mode, **options)
        for mode, options in [
            ("nearest", {"scale_factor": 2}),
            ("nearest", {"size": (4, 11)}),
            ("nearest-exact", {"size": (7, 4)}),
            ("bilinear", {"scale_factor": 3}),
            ("bilinear", {"size": (6, 5), "align_corners": True}),
            ("bicubic", {"size": (8, 9)}),
        ]
    ],
    "channel_norms": lambda x, y: [
        F.group_norm(torch.stack([x, y, x * y, -x], 1), 2, y[0, :4], y[1, :4]),
        F.instance_norm(torch.stack([x, y], 1)),
        torch.native_layer_norm(x, x.shape[1:], y[0], None, 1e-5),
        torch._weight_norm(x, y[:, :1]),
    ],
    "integer_powers": lambda x, y: [
        2 ** torch.arange(x.shape[1]),
        (2.0 ** torch.arange(x.shape[1] * 3)).log2().floor().long(),
        (10 ** torch.arange(x.shape[1]).clamp(max=10)).log10().floor().long(),
        (x * 2).int() ** (y * 3).int(),
        places(x) ** 70,
    ],
    "searches": lambda x, y: [
        torch.searchsorted(y.round().sort().values, x.round()),
        torch.searchsorted(y[0].round().sort().values, x.log().round(), right=True),
        torch.isin(places(x), places(y[0, :2])),
        torch.isin(x.round(), torch.tensor([1, 2]), invert=True),
        tuple(x.round().cummax(1)),
        tuple((x + 1).log().cummin(0)),
        tuple(x.median(1)),
        (x + 1).log().median(0, keepdim=True).values,
    ],
    "distances": lambda x, y: [
        torch.cdist(x, y[:2]),
        torch.cdist(torch.stack([x, y]), y, p=1),
        torch.hypot(x.round() * 1e30, y.round()),
        torch.fmax(x.log(), y.log()),
        torch.fmin(x.log(), y),
        torch.var_mean(x, 1),
        torch.std_mean(x, 0, keepdim=True),
        F.bilinear(x[:, :2], y[:, :3], y[:3, :6].reshape(3, 2, 3), x[0, :3]),
    ],
    "bags": lambda x, y: [
        F.embedding_bag(places(x), y[:3, :4], mode="sum", per_sample_weights=x),
        F.embedding_bag(places(x), y[:3, :4], padding_idx=0),
        F.embedding_bag(places(x[0]), y[:3, :4], torch.tensor([0, 2, 2, 7]), mode="max"),
    ],
    "substitutes": lambda x, y: [
        x.take_along_dim(places(y), 1),
        torch.take_along_dim(x, places(y[:1, :2]), dim=-1),
        torch.linspace(-1, 2, x.shape[1]),
        torch.linspace(0, 1, steps=x.shape[0], dtype=torch.float64),
        torch.linspace(0, 1, 4),
    ],
    "by_decomposition": lambda x, y: [
        F.grid_sample(x[None, None], torch.stack([x, y], -1)[None], align_corners=False),
        F.glu(x[:, :4]),
        F.selu(x),
        F.prelu(x, y[0, :1]),
        x.lerp(y, 0.3),
        x.log().nan_to_num(),
        torch.outer(x[0], y[0]),
    ],
    "in_place_through_views": written,
    "in_place_on_a_temporary": temporary,
    "histograms": lambda x, y: [x.histc(5, -1, 1), y.histc(4), x.sign().histc(3, -1, 1)],
    "sampling": lambda x, y: [
        *(
            F.grid_sample(x[None, None], torch.stack([x, y], -1)[None], *settings)
            for settings in [("bilinear", "zeros", False), ("bicubic", "reflection", True)]
        ),
        F.interpolate(x[None, None], (2, 4), mode="bilinear", antialias=True),
        F.interpolate(y[None, None], (5, 9), mode="bicubic", antialias=True),
    ],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_torch(family):
    example, other = tuple(torch.randn(2, 3, 7)), tuple(torch.randn(2, 5, 19))
    assert_matches_torch(FAMILIES[family], example, other)


def test_weight_norm_along_axes_counted_from_the_end():
    layers = (
        torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(4, 4, 3), dim=dim)
        for dim in (-3, -2, -1)
    )
    assert_matches_torch(torch.nn.Sequential(*layers), (torch.randn(1, 4, 9),))


def test_nearest_resizing_by_scales_that_keep_or_double_a_size():
    def resized(x):
        return [
            F.interpolate(x, scale_factor=scales, mode=mode)
            for scales in [(1.1, 2.0), (2.1, 1.1)]
            for mode in ("nearest", "nearest-exact")
        ]

    for width in 5, 130:  # torch has one kernel for small images, and another for large ones
        assert_matches_torch(resized, (torch.randn(1, 2, 7, width),))


@pytest.mark.parametrize("largest", [True, False])
def test_the_top_few_of_long_rows_with_ties_and_nans(largest):
    def top(x):
        values, places = x.topk(4, largest=largest)
        return values, x.gather(1, places), places.sort().values.diff().min(1).values > 0

    x = torch.randint(0, 40, (4, 100)).float()
    x[1, 5:7], x[2, 2:], x[3, :99] = torch.nan, torch.nan, -torch.inf
    assert_matches_torch(top, (x,))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x.scatter(0, x.long() + 2, x), "index 3 is outside a table of 3"),
        (lambda x: x.index_put((x > 0,), x), "one value for all"),
        (lambda x: x[::2].as_strided((2,), (1,)), "gaps"),
        (lambda x: x.view(torch.int32), "unsupported ops: aten.view.dtype"),
        (lambda x: x.long().bincount(), "unsupported ops: aten.bincount.*from data"),
    ],
)
def test_what_has_no_right_answer_is_refused(model, message):
    with pytest.raises(tc.Error, match=message):
        tc.compile(as_module(model), (torch.ones(3),))(torch.ones(3))
