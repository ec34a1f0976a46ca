"""Whole models, against the CPU back end and against torch's own bfloat16."""

import copy
from functools import cache

import pytest
import torch
from support import assert_same_results
from tiny_models import bert, from_config, tokens

import tilecast as tc
from tilecast.frontends.pytorch.export import for_inference


def translation(batch, length):
    return tokens(batch, length) | {"decoder_input_ids": tokens(batch, length // 2)["input_ids"]}


def image(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 32, 23 + length)}


def t5():
    """With a residual stream far past the largest float16."""
    model = from_config("t5", "AutoModelForSeq2SeqLM", "eager")
    with torch.no_grad():
        model.encoder.block[0].layer[1].DenseReluDense.wo.weight *= 1e6
    return model


def resnet():
    return from_config("resnet", hidden_sizes=[64, 96], depths=[2, 1])


MODELS = {
    "bert": (lambda: bert(intermediate_size=96).bert, tokens),
    "resnet": (resnet, image),
    "t5": (t5, translation),
    "llama": (lambda: from_config("llama", "AutoModelForCausalLM"), tokens),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives a model, its program for the CPU, and the file of that. Each is exported once."""

    @cache
    def export(name):
        (make, inputs), path = MODELS[name], tmp_path_factory.mktemp(name) / "model.tcast"
        torch.manual_seed(0)
        model = make()
        tc.compile(model, inputs(2, 9)).save(path)
        return model, tc.load(path), path

    return export


def error_of(actual, expected):
    ours, theirs = (
        torch.cat([x.float().ravel() for x in it.values()]) for it in (actual, expected)
    )
    return (ours - theirs).norm() / theirs.norm()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_float32_matches_the_cpu(name, exported, assert_kernels_compile):
    _, on_cpu, path = exported(name)
    program = tc.load(path, device="cuda")
    for inputs in (MODELS[name][1](*sizes) for sizes in ((1, 4), (2, 37))):
        assert_same_results(dict(program(**inputs)), dict(on_cpu(**inputs)), 1e-4)
    assert_kernels_compile()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_16bit_is_as_accurate_as_bfloat16(name, exported, assert_kernels_compile):
    model, on_cpu, path = exported(name)
    inputs = MODELS[name][1](2, 37)
    expected = on_cpu(**inputs)
    halved = {key: it.bfloat16() if it.is_floating_point() else it for key, it in inputs.items()}
    with for_inference(rounded := copy.deepcopy(model).bfloat16()):
        theirs = error_of(rounded(**halved), expected)
    ours = error_of(tc.load(path, device="cuda", precision="16bit")(**inputs), expected)
    assert 1e-4 < ours <= theirs
    assert_kernels_compile()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "precision"), [("bert", "16bit"), ("t5", "float32")])
def test_skipping_padding(name, precision, exported, assert_kernels_compile):
    path, inputs = exported(name)[2], MODELS[name][1](3, 70)
    on_cpu = tc.load(path, skip_padding=True)
    program = tc.load(path, device="cuda", precision=precision, skip_padding=True)
    position = torch.arange(70)
    left, holes, short = position >= 66, position % 3 == 1, position < 5
    for rows in (left, holes, short), (short, short, short), (left, short, short):
        inputs["attention_mask"] = torch.stack(rows).long()
        actual, expected = program(**inputs), on_cpu(**inputs)
        assert error_of(actual, expected) < (3e-2 if precision == "16bit" else 1e-5)
    assert_kernels_compile()


def test_a_layer_of_bert_is_four_products_and_three_kernels(exported):
    """Query, key and value are one product, and nothing is stored only to be rounded."""
    lines = tc.load(exported("bert")[2], device="cuda", precision="16bit").explain().splitlines()
    steps = [line.split(" -> ")[0].split(maxsplit=1)[1] for line in lines if "layer.0" in line]
    norm = "cast add layer_norm multiply"
    assert steps == [
        *("cublas_matmul", "slice flash_attention cast", "cublas_matmul", norm),
        *("cublas_matmul_gelu", "cublas_matmul", norm),
    ]


@pytest.mark.parametrize("precision", ["float32", "16bit"])
def test_verify(exported, precision):
    model, _, path = exported("bert")
    report = tc.verify(tc.load(path, device="cuda", precision=precision), model, tokens(2, 9))
    assert report.passed and len(report.modules) > 4, report
