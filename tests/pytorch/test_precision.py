"""Precisions below float32, against float64."""

import math

import numpy as np
import pytest
import torch
import transformers
from graph_support import COLUMNS, ROWS, assert_close, build, has_block_float, native, sizes_of
from support import assert_same_results
from tiny_models import VOCABULARY, bert, tokens
from torch import nn
from torch.nn import functional as F
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

import tilecast as tc
from tilecast.backends.cpu.formats.block_float import BLOCK_QUANTISER
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I16
from tilecast.runtime.options import PRECISIONS

needs_blocks = pytest.mark.skipif(not has_block_float(), reason="this CPU keeps float32")
WIDE = {"hidden_size": 128, "intermediate_size": 320, "initializer_range": 0.05}


def error(actual, expected, axis=None):
    actual, expected = (
        np.asarray(torch.as_tensor(it).detach().double()) for it in (actual, expected)
    )
    return np.linalg.norm(actual - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


def product_with(weight, target=None, precision="16bit"):
    graph = build(
        lambda x: ops.matmul(x, ops.Weight("w", F32, weight.shape)()), (ROWS, len(weight))
    )
    run = native(graph, target, {"w": weight}, precision=precision)
    return lambda x: run([x], sizes_of(len(x), 1))[0]


@pytest.mark.parametrize(
    ("depth", "columns"), [(64, 64), (147, 70), (256, 96), (257, 130), (5000, 65)]
)
def test_products_at_awkward_sizes(depth, columns, target):
    random = np.random.default_rng(depth)
    weight = random.standard_normal((depth, columns), F32)
    multiply = product_with(weight, target)
    for rows in (1, 5, 7, 50, 400):
        x = random.standard_normal((rows, depth), F32) * np.exp(
            random.normal(0, 9, (rows, 1))
        ).astype(F32)
        assert error(multiply(x), x.astype(float) @ weight, axis=1).max() < 3e-4


@pytest.mark.parametrize(("depth", "columns"), [(64, 64), (147, 70), (272, 96), (2500, 130)])
def test_eight_bit_weights_are_as_good_as_a_float_scale_for_each_run(depth, columns, target):
    random = np.random.default_rng(depth)
    weight = random.standard_t(3, (depth, columns)).astype(F32)
    weight[:, 0], weight[:, 1:3] = 0, weight[:, 1:3] * [1e-25, 1e25]
    runs = np.split(weight.astype(float), range(32, depth, 32))
    steps = [np.abs(run).max(0) / 127 + 1e-300 for run in runs]
    ideal = np.concatenate(
        [np.rint(it / step) * step for it, step in zip(runs, steps, strict=True)]
    )
    multiply = product_with(weight, target, "8bit")
    stored = multiply(np.eye(depth, dtype=F32))
    assert not stored[:, 0].any()
    ours, best = (error(it[:, 1:], weight[:, 1:], axis=0) for it in (stored, ideal))
    assert ours.mean() < 1.05 * best.mean() and (ours < 1.6 * best).all()
    for rows in (1, 5, 8):
        x = random.standard_normal((rows, depth), F32)
        assert error(multiply(x)[:, 3:], x.astype(float) @ stored[:, 3:]) < 3e-4


@needs_blocks
def test_eight_bit_model():
    model, inputs = bert(**WIDE, num_hidden_layers=1), tokens(2, 20)
    program = tc.compile(model, inputs, precision="8bit")
    assert 1e-4 < error(program(**inputs)[0], model(**inputs)[0]) < 2e-2
    assert program.explain().count("byte_matmul") == 6


@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_rotary_angles_stay_float32(precision):
    config = transformers.LlamaConfig(hidden_size=256, num_attention_heads=2)
    rotary, x = LlamaRotaryEmbedding(config), torch.zeros(1, 1)
    positions = torch.arange(1920, 2049)[None]
    program = tc.compile(rotary, (x, positions), precision=precision)
    assert_same_results(program(x, positions), rotary(x, positions), 1e-6)


@pytest.mark.parametrize("precision", ["16bit", "8bit"])
def test_full_scale_operands_neither_wrap_nor_saturate(target, precision):
    x = np.full((3, 4096), 7, F32)
    x[1], x[2, 1:] = -7, 0
    weight = np.ones((4096, 64), F32)
    weight[1:, 0] = 0
    np.testing.assert_allclose(
        product_with(weight, target, precision)(x),
        x @ weight,
        rtol=2e-4 if precision == "16bit" else 4e-3,
    )


@pytest.mark.parametrize(("precision", "bound"), [("16bit", 1e-3), ("8bit", 1e-2)])
def test_extreme_rows_come_out_right_and_stay_apart(target, precision, bound):
    random = np.random.default_rng(0)
    weight, x = random.standard_normal((300, 64), F32), random.standard_normal((8, 300), F32)
    x *= np.array([0, 1e-23, 1e19, 1e-30, 1e35, 1, 1, 1], F32)[:, None]
    x[5, 299], x[6, 3] = math.nan, math.inf
    result, good = product_with(weight, target, precision)(x), [1, 2, 3, 4, 7]
    assert not result[0].any() and not np.isfinite(result[5:7]).any()
    assert error(result[good], x[good].astype(float) @ weight, axis=1).max() < bound


INPUT_SCALES = {
    "one huge": lambda random: np.where(np.arange(300) == 5, 3e4, 1),
    "one tiny": lambda random: np.where(np.arange(300) == 299, 1e-6, 1),
    "one vast": lambda random: np.where(np.arange(300) == 256, 1e25, 1),
    "most huge": lambda random: np.where(np.arange(300) % 7, 1e5, 1),
    "all different": lambda random: 10 ** random.uniform(-6, 6, 300),
}


@pytest.mark.parametrize("case", INPUT_SCALES)
@pytest.mark.parametrize(
    ("precision", "bound"), [("16bit", 1e-3), ("8bit", 1.5e-2), ("int8", 6e-2), ("4bit", 0.2)]
)
def test_inputs_of_any_size_with_weights_to_match(case, precision, bound):
    random = np.random.default_rng(0)
    scales = INPUT_SCALES[case](random)
    x = (random.normal(1, 1, (9, 300)) * scales).astype(F32)
    weight = (random.standard_normal((300, 500)) / scales[:, None]).astype(F32)
    assert error(product_with(weight, precision=precision)(x), x.astype(float) @ weight) < bound


def test_odd_rows_and_columns_of_weights_harm_no_other():
    random = np.random.default_rng(0)
    x, weight = random.standard_normal((50, 300), F32), random.standard_normal((300, 500), F32)
    weight[:, 0] *= 1e20
    weight[1:4], x[:, 1] = 0, 1e20
    weight[2, 7], weight[3] = 3, 1e-20
    weight[9, -1], weight[10, -2] = math.nan, math.inf
    result = product_with(weight)(x)
    assert error(result[:, :-2], x.astype(float) @ weight[:, :-2], axis=0).max() < 3e-4
    assert not np.isfinite(result[:, -2:]).any()


def test_a_huge_channel_in_each_kind_of_product_and_after_an_update():
    class Readers(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(128))
            self.linears = nn.ModuleList(nn.Linear(128, 64) for _ in range(2))
            self.convolutions = nn.ModuleList(
                nn.Conv2d(128, 128, 3, stride, groups=groups)
                for stride, groups in [(1, 1), (2, 1), (1, 2)]
            )

        def forward(self, x):
            x = F.rms_norm(x, (128,), self.gain)
            images = (layer(x.permute(0, 3, 1, 2)) for layer in self.convolutions)
            return x, *(layer(x) for layer in self.linears), *images

    model, x = Readers().requires_grad_(False), torch.randn(2, 7, 7, 128)
    program = tc.compile(model, (x,), precision="16bit")
    model.gain[70] = 3e4
    for layer in (*model.linears, *model.convolutions[:2]):
        layer.weight[:, 70] /= 3e4
    model.convolutions[2].weight[64:, 70 - 64] /= 3e4
    program.update_weights(model.state_dict())
    assert max(map(error, program(x), model(x))) < 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_no_block_can_overflow(seed):
    random = np.random.default_rng(seed)
    x = (random.standard_cauchy((50, 700)) ** (seed % 3) * random.choice([-1, 1], 700)).astype(F32)
    (rows,) = native(build(BLOCK_QUANTISER, (COLUMNS, 700)))([x], sizes_of(1, 50))
    assert_close(BLOCK_QUANTISER.dequantise(rows)[:, :700], x.astype(float), 2e-4)
    for block in np.split(rows, np.array([1, 2]) * BLOCK_QUANTISER.block_words, axis=1):
        assert (block[:, 1:].view(I16).astype(float) ** 2).sum(1).max() < 2**31


@needs_blocks
def test_bert_is_quantised_by_the_producing_kernels():
    model = bert(**WIDE)
    program, inputs = tc.compile(model, tokens(1, 9), precision="16bit"), tokens(3, 70)
    assert 1e-6 < error(program(**inputs)[0], model(**inputs)[0]) < 1e-3
    steps = program.explain()
    assert steps.count("block_matmul") == 12 and steps.count("gelu quantise") == 2
    assert steps.count("layer_norm multiply add quantise") == 3


@needs_blocks
def test_patterns_choose_the_precision_of_modules():
    precision = {"*.layer.1": "float32", "*": "16bit", "bert.encoder.layer.1.output": "16bit"}
    steps = tc.compile(bert(**WIDE), tokens(1, 9), precision=precision).explain().splitlines()
    rounded = [it.split("layer.")[1].split(" ")[0] for it in steps if "block_matmul" in it]
    assert len(rounded) == 7 and [it for it in rounded if it[0] == "1"] == ["1.output.dense"]


def test_convolutions():
    model = nn.Sequential(
        *(nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.Conv2d(64, 72, 3, padding=1), nn.ReLU()),
        *(
            nn.Conv2d(72, 320, 1),
            nn.Conv2d(320, 64, 1),
            nn.Conv2d(64, 128, 3, 2),
            nn.Conv2d(128, 128, 3, groups=2),
        ),
    )
    program, x = (
        tc.compile(model, (torch.randn(1, 3, 32, 32),), precision="16bit"),
        torch.randn(2, 3, 37, 30),
    )
    assert error(program(x), model(x)) < 1e-3


@pytest.mark.slow
def test_a_residual_stream_past_float16_stays_finite():
    config = transformers.T5Config(
        d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4, vocab_size=VOCABULARY
    )
    model = transformers.T5Model(config).eval()
    for block in model.encoder.block:
        block.layer[1].DenseReluDense.wo.weight.data *= 3e5
    inputs = tokens(2, 20) | {"decoder_input_ids": tokens(2, 7)["input_ids"]}
    expected = model(**inputs, output_hidden_states=True)
    assert expected.encoder_hidden_states[1].abs().max() > 65504
    program = tc.compile(model, inputs, precision="16bit")
    assert error(program(**inputs)[0], expected[0]) < 3e-3
    assert (
        program.explain().count("packed_attention") == 6
        and program.explain().count("rms_norm") == 12
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("precision", ["float32", "16bit"])
def test_models_stored_in_sixteen_bits(dtype, precision):
    model, inputs = bert(**WIDE, num_hidden_layers=1).to(dtype), tokens(2, 20)
    result = tc.compile(model, inputs, precision=precision)(**inputs)[0]
    assert result.dtype == dtype
    assert error(result, model.float()(**inputs)[0]) < 3 * torch.finfo(dtype).eps
