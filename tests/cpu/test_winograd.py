"""Winograd's convolution is used only where its rounding noise does no harm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from graph_support import build, native
from jax_support import assert_matches_xla
from support import as_module
from torch import nn
from torch.nn import functional as F

import tilecast as tc
from tilecast.backends.cpu.lowering.winograd import with_winograd
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, F32, I32
from tilecast.ir.printer import format_graph
from tilecast.library.sorting import leading
from tilecast.passes.pipeline import optimise

ONES = np.ones((3, 3, 32, 32), F32)


def holed_mask():
    mask = np.ones((1, 14, 14, 32), F32)
    mask[:, 3:11, 2:9] = 0
    return mask


def convolve(x):
    filters = ops.Weight("ones", F32, ONES.shape)()
    return ops.Convolution((1, 1), (1, 1), ((1, 1), (1, 1)))(x, filters)


def winograd_count(function):
    graph = with_winograd(optimise(build(function, holed_mask().shape)))
    return format_graph(graph).count("winograd_result")


def test_holes_in_a_mask_stay_holes():
    ones = torch.ones(32, 32, 3, 3)

    def inpaint(mask):
        holes = F.conv2d(mask, ones, padding=1) == 0
        known = F.conv2d(mask * 2, ones, padding=1)
        return holes, known.clamp(0, 1) * (288 / (known + 1e-8))

    mask = torch.from_numpy(holed_mask()).permute(0, 3, 1, 2)
    results = tc.compile(as_module(inpaint), (mask,))(mask)
    torch.testing.assert_close(results, inpaint(mask))


@pytest.mark.parametrize(
    "use",
    [
        lambda y: y > 0,
        lambda y: ops.select(y > 1, y, 0),
        lambda y: ops.select(y > 0, y, y * y + 1),
        lambda y: ops.elementwise("floor", ops.tanh(y)),
        lambda y: ops.elementwise("remainder", y, 2),
        lambda y: ops.cast(y, I32),
        lambda y: ops.cast(convolve(y.maximum(0)), BOOL),
        lambda y: leading(y, 2, 1, descending=True)[1],
        lambda y: 1 / (y + 1e-8),
        lambda y: ops.sqrt(ops.swap_axes(y, 1, 2)),
    ],
)
def test_it_keeps_clear_of_jumps_and_poles(use):
    assert winograd_count(lambda x: use(convolve(x))) == 0


def test_a_comparison_before_it_or_beside_it_does_not_count():
    assert winograd_count(lambda x: (convolve(ops.cast(x > 0, F32)), x.equals(0))) == 1
    assert winograd_count(lambda x: convolve(ops.cast(convolve(x) > 0, F32))) == 1


def test_continuous_activations_and_norms_keep_it():
    activations = nn.LeakyReLU(), nn.PReLU(32), nn.ELU(), nn.Softplus(), nn.GroupNorm(4, 32)
    model = nn.Sequential(nn.Conv2d(32, 32, 3), *activations)
    assert "winograd_result" in tc.compile(model, (torch.ones(1, 32, 6, 6),)).explain()


@pytest.mark.parametrize(
    ("step", "finish", "uses_winograd"),
    [
        (jax.nn.elu, jax.nn.leaky_relu, True),
        (jax.nn.relu, lambda y: y == 0, False),
        (jnp.sign, jax.nn.relu, False),
    ],
)
def test_noise_is_followed_round_and_out_of_loops(step, finish, uses_winograd):
    def turn(_, x):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(step(x), ONES, (1, 1), "SAME", None, None, layout)

    def function(x, turns):
        return finish(jax.lax.fori_loop(0, turns, turn, x))

    program = assert_matches_xla(function, (holed_mask(), np.int32(2)))
    assert ("winograd_result" in program.explain()) == uses_winograd


def test_turned_off_it_leaves_zeros_exact_and_a_nan_local():
    mask = holed_mask()
    mask[0, 0, 0, 0] = np.nan
    graph = build(convolve, mask.shape)
    (result,) = native(graph, weights={"ones": ONES}, winograd=False)([mask])
    expected = F.conv2d(
        torch.from_numpy(mask).permute(0, 3, 1, 2).double(),
        torch.ones(32, 32, 3, 3).double(),
        padding=1,
    )
    np.testing.assert_array_equal(result, expected.permute(0, 2, 3, 1))
