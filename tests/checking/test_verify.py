import copy

import pytest
import torch
from tiny_models import bert, tokens
from torch import nn

import tilecast as tc
from tilecast.backends.cpu import jit
from tilecast.backends.cpu.kernels import library
from tilecast.ir.ops import activations

LAYER = "bert.encoder.layer.1"


@pytest.fixture(scope="module")
def model():
    return bert(num_hidden_layers=3, hidden_size=64)


@pytest.fixture(scope="module")
def program(model):
    return tc.compile(model, tokens(1, 12))


def test_a_sound_program_passes_on_its_own_kernels(program, model, monkeypatch):
    monkeypatch.setattr(jit, "load", lambda *_: pytest.fail("another kernel was compiled"))
    report = tc.verify(program, model, tokens(2, 9))
    assert report.passed and report.first_divergence is None
    assert len(report.modules) > 3 * 6 and "passed: 2 outputs" in str(report)


@pytest.mark.parametrize(
    ("faulty", "named"),
    [
        ("attention.self.key", "attention.self.key"),
        ("attention.output.dense", "attention.output"),
        ("intermediate.dense", "intermediate"),
        ("output.LayerNorm", "output"),
    ],
)
def test_a_changed_weight_is_traced_to_its_module(program, model, faulty, named):
    other = copy.deepcopy(model)
    other.get_submodule(f"{LAYER}.{faulty}").weight.data[0] *= 1.1
    report = tc.verify(program, other, tokens(2, 9))
    assert not report.passed and report.first_divergence.startswith(f"{LAYER}.{named}")
    assert f"diverges is {LAYER}.{named}" in str(report)


def test_damage_to_a_converted_weight_is_found(program, model, tmp_path):
    program.save(tmp_path / "m.tcast")
    loaded = tc.load(tmp_path / "m.tcast")
    weights = loaded._executable.weights
    label = next(it for it in weights.by_label if f"{LAYER}.attention.self.value.weight" in it)
    weights[label].flat[3] = float("nan")
    report = tc.verify(loaded, model, tokens(2, 9))
    assert report.first_divergence == f"{LAYER}.attention.self.value"


def test_a_wrong_kernel_is_found_among_shared_and_in_place_modules(monkeypatch):
    relu = nn.ReLU(inplace=True)
    layers = nn.Linear(4, 8), relu, nn.Linear(8, 8), relu, nn.Linear(8, 8), nn.SiLU()
    module, inputs = nn.Sequential(*layers, nn.Linear(8, 2)), (torch.randn(5, 4),)
    assert tc.verify(tc.compile(module, inputs), module, inputs).passed
    monkeypatch.setattr(library, "_compiled", {})
    monkeypatch.setattr("tilecast.backends.registry.cached_kernel", library.compile_kernel)
    monkeypatch.setitem(activations.FORMULAS, "silu", activations.FORMULAS["gelu"])
    report = tc.verify(tc.compile(module, inputs, check="off"), module, inputs)
    assert (report.first_divergence, report.note) == ("5", "5 is computed together with 4")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"precision": "16bit"}, {"skip_padding": True}])
def test_options_are_allowed_for(model, options):
    inputs = tokens(2, 9)
    program = tc.compile(model, inputs, **options)
    report = tc.verify(program, model, inputs)
    assert report.passed and report.modules, report
    name = f"{LAYER}.output.dense.weight"
    program.update_weights({name: model.state_dict()[name] * 2})
    assert tc.verify(program, model, inputs).first_divergence.startswith(LAYER)


def test_bad_arguments_are_named_and_leave_no_hooks(program, model):
    with pytest.raises(tc.ModelError, match="against a dict"):
        tc.verify(program, {}, tokens(1, 3))
    with pytest.raises(tc.InputError, match="cannot verify a Bert"):
        tc.verify(model, program, tokens(1, 3))
    with pytest.raises(tc.OptionError, match="are for StableHLO"):
        tc.verify(program, model, tokens(1, 3), function="main")
    with pytest.raises(tc.ModelError, match="fails on these inputs"):
        tc.verify(program, model, {name: it + 999 for name, it in tokens(1, 3).items()})
    assert not any(it._forward_hooks for it in model.modules())
