"""int8, 4bit and "auto", against float64 and the source model."""

import math

import numpy as np
import pytest
import torch
from graph_support import ROWS, build, has_block_float, native, sizes_of
from tiny_models import bert, tokens
from torch import nn

import tilecast as tc
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.tuning import precision as tuning

pytestmark = pytest.mark.skipif(not has_block_float(), reason="this CPU keeps float32")
BOUNDS = {"int8": 3e-2, "4bit": 0.11}
WIDE = {"hidden_size": 128, "intermediate_size": 320, "initializer_range": 0.05}


def error(actual, expected, axis=None):
    actual, expected = (torch.as_tensor(it).detach().double().numpy() for it in (actual, expected))
    return np.linalg.norm(actual - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


def product_with(weight, precision):
    matrix = ops.Weight("w", F32, weight.shape)()
    graph = build(lambda x: ops.matmul(x, matrix), (ROWS, len(weight)))
    run = native(graph, None, {"w": weight}, precision=precision)
    return lambda x: run([x], sizes_of(len(x), 1))[0]


@pytest.mark.parametrize("precision", BOUNDS)
def test_outliers_and_extreme_rows(precision):
    random = np.random.default_rng(0)
    weight, x = random.standard_t(3, (300, 200)).astype(F32), random.standard_normal((9, 300), F32)
    x *= np.array([0, 1e-23, 1e19, 1e-30, 1e33, 1, 1, 1, 1], F32)[:, None]
    x[5, 299], x[6, 3], x[7, 40], x[8] = math.nan, math.inf, 300, 5
    result, good = product_with(weight, precision)(x), [1, 2, 3, 4, 7, 8]
    assert not result[0].any() and not np.isfinite(result[5:7]).any()
    assert error(result[good], x[good].astype(float) @ weight, 1).max() < 1.3 * BOUNDS[precision]


@pytest.mark.parametrize("precision", BOUNDS)
def test_operands_at_full_scale_after_rotation_neither_wrap_nor_saturate(precision):
    """One value in each span rotates to 64 of one size."""
    x, weight = np.zeros((2, 1024), F32), np.zeros((1024, 64), F32)
    x[:, ::64], weight[::64] = [[3], [-3]], np.linspace(-1, 1, 64)
    np.testing.assert_allclose(product_with(weight, precision)(x), x @ weight, rtol=5e-3)


@pytest.mark.parametrize("precision", BOUNDS)
def test_a_model_and_its_update(precision):
    (old, new), inputs = (bert(**WIDE, num_hidden_layers=1) for _ in range(2)), tokens(2, 20)
    program = tc.compile(old, inputs, precision=precision)
    assert 1e-3 < error(program(**inputs)[0], old(**inputs)[0]) < BOUNDS[precision]
    program.update_weights(new.state_dict())
    fresh = tc.compile(new, inputs, precision=precision)
    assert torch.equal(program(**inputs)[0], fresh(**inputs)[0])


def test_convolutions():
    layers = nn.Conv2d(16, 64, 3, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.Conv2d(64, 80, 1)
    model, x = nn.Sequential(*layers), torch.randn(2, 16, 21, 17)
    program = tc.compile(model, (x,), precision="int8")
    assert error(program(x), model(x)) < BOUNDS["int8"]
    assert program.explain().count("block_matmul") == 1  # Winograd's


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.large, self.small = nn.Linear(64, 640, bias=False), nn.Linear(64, 64, bias=False)

    def forward(self, x):
        return torch.cat([1e-3 * self.large(x).tanh(), self.small(x)], 1)


def test_auto_keeps_only_what_matters_precise(monkeypatch, tmp_path):
    tried = tuning.PrecisionSearch._tried

    def with_steady_times(search, precision, *more, **others):
        seconds = {"int8": 1, "16bit": 3}.get(precision, 4) if isinstance(precision, str) else 2
        return tried(search, precision, *more, **others)._replace(seconds=seconds)

    monkeypatch.setattr(tuning.PrecisionSearch, "_tried", with_steady_times)
    model, (x, other) = Branches(), torch.randn(2, 50, 64)
    tc.compile(model, (x,), precision="auto", tolerance=1e-3).save(tmp_path / "m.tcast")
    program = tc.load(tmp_path / "m.tcast")
    assert "precision of large: int8\nprecision of small: 16bit" in program.explain()
    assert error(program(other), model(other)) < 1e-3


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"precision": "auto", "tolerance": 1e-9}, "float32 itself misses"),
        ({"precision": "auto", "tolerance": "low"}, "tolerance is 'low'"),
        ({"tolerance": 0.1}, "only for precision='auto'"),
    ],
)
def test_a_bad_tolerance_is_named(options, problem):
    with pytest.raises(tc.OptionError, match=problem):
        tc.compile(Branches(), (torch.ones(2, 64),), **options)
