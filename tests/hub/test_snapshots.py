"""Which changes to a model make it another model. Nothing is compiled here."""

import copy
import functools
import subprocess
import sys
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from tiny_models import from_config
from torch import nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama import modeling_llama

import tilecast as tc
from tilecast.hub.tracking.snapshot import Snapshot

SCALE = 1.0


@pytest.fixture
def model():
    return from_config("llama", "AutoModelForCausalLM")


def snapshot(model):
    return Snapshot(model, type(model))


def mlp(model):
    return model.model.layers[0].mlp


def assert_makes_another_model(model, change):
    before = snapshot(model)
    assert before.is_current()
    change()
    assert not before.is_current()
    assert snapshot(model).fingerprint != before.fingerprint


def halved(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs) / 2)


CHANGES = {
    "hook": lambda it: mlp(it).register_forward_hook(lambda *_: None),
    "pre-hook": lambda it: mlp(it).register_forward_pre_hook(lambda *_: None),
    "submodule": lambda it: setattr(mlp(it), "act_fn", nn.ReLU()),
    "class": lambda it: setattr(mlp(it).act_fn, "__class__", nn.Tanh),
    "no layers": lambda it: it.model.layers.pop(0),
    "attribute": lambda it: setattr(it.model.norm, "variance_epsilon", 0.5),
    "outer attribute": lambda it: setattr(it, "vocab_size", 3),
    "training": lambda it: mlp(it).train(),
    "forward": lambda it: setattr(mlp(it), "forward", halved(mlp(it).forward)),
    "config": lambda it: it.config.rope_parameters.update(rope_theta=5.0),
    "attention": lambda it: it.set_attn_implementation("eager"),
    "buffer": lambda it: it.model.rotary_emb.inv_freq.mul_(2),
    "bias": lambda it: setattr(it.lm_head, "bias", nn.Parameter(torch.ones(99))),
    "tie": lambda it: setattr(it.lm_head.weight, "data", it.model.embed_tokens.weight.data),
    "vocabulary": lambda it: it.resize_token_embeddings(104, mean_resizing=False),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changes_to_the_model(model, name):
    assert_makes_another_model(model, lambda: CHANGES[name](model))


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (modeling_llama.LlamaMLP, "forward"),
        (modeling_llama, "rotate_half"),
        (nn.Linear, "forward"),
        (nn.functional, "linear"),
    ],
)
def test_patches_to_its_code(model, monkeypatch, owner, name):
    patched = halved(getattr(owner, name))
    assert_makes_another_model(model, lambda: monkeypatch.setattr(owner, name, patched))
    assert not snapshot(model).is_portable


def test_another_attention_function_under_the_same_name(model, monkeypatch):
    functions = ALL_ATTENTION_FUNCTIONS._global_mapping
    patched = halved(functions["sdpa"])
    assert_makes_another_model(model, lambda: monkeypatch.setitem(functions, "sdpa", patched))


def test_all_that_a_hook_reads(model, monkeypatch):
    @dataclass(slots=True)
    class Slotted:
        scale: float = 1

    number, items, table, array, vector = 1, [1], {"a": 1}, np.ones(3), torch.ones(3)
    record, slotted, outside = SimpleNamespace(scale=1), Slotted(), nn.Linear(2, 2)

    variable, local = ContextVar("scale"), threading.local()

    def hook(module, inputs, result):
        return number, items, table, array, vector, record, slotted, outside, variable, local, SCALE

    def rebind():
        nonlocal number
        number = 1.0

    mlp(model).register_forward_hook(hook)
    for change in (
        rebind,
        lambda: items.__setitem__(0, 2),
        lambda: table.update(b=table.pop("a")),
        lambda: array.fill(2),
        lambda: vector.data.mul_(2),
        lambda: setattr(record, "scale", 2),
        lambda: setattr(slotted, "scale", 2),
        lambda: nn.init.ones_(outside.bias),
        lambda: variable.set(2),
        lambda: setattr(local, "scale", 2),
        lambda: monkeypatch.setitem(globals(), "SCALE", 2.0),
    ):
        assert_makes_another_model(model, change)


def test_a_global_is_not_mistaken_for_an_attribute_of_its_name(model, monkeypatch):
    mlp(model).register_forward_hook(lambda module, *_: module.SCALE)
    before = snapshot(model)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert before.is_current()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_new_values_of_weights_are_named_and_leave_the_fingerprint(mode):
    with mode():
        model = from_config("llama", "AutoModelForCausalLM", vocab_size=1000)
        for name, change in [
            ("model.embed_tokens.weight", lambda it: it[500, 1].add_(1)),
            ("model.embed_tokens.weight", lambda it: it.data.mul_(2)),
            ("model.norm.weight", lambda it: it.data[7].add_(1)),
            ("lm_head.weight", lambda it: setattr(it, "data", it.data + 1)),
            ("lm_head.weight", lambda it: setattr(model.lm_head, "weight", copy.deepcopy(it))),
        ]:
            before = snapshot(model)
            change(model.get_parameter(name))
            after = snapshot(model)
            assert not before.is_current() and after.fingerprint == before.fingerprint
            assert [*after.weights_changed_since(before)] == [name]


def test_what_no_trace_depends_on_leaves_the_fingerprint(model):
    before = snapshot(model).fingerprint
    model.generation_config = transformers.GenerationConfig(max_new_tokens=3)
    model.requires_grad_(False).register_forward_hook(lambda *_: None)
    mlp(model).register_forward_hook(lambda *_: None).remove()
    model(torch.ones(1, 2, dtype=torch.long), output_hidden_states=True)
    assert snapshot(model).fingerprint == snapshot(copy.deepcopy(model)).fingerprint == before


@pytest.mark.slow
def test_a_fingerprint_is_the_same_in_another_process(model):
    script = (
        "from tiny_models import from_config\n"
        "from tilecast.hub.tracking.snapshot import Snapshot\n"
        "model = from_config('llama', 'AutoModelForCausalLM')\n"
        "print(Snapshot(model, type(model)).fingerprint)"
    )
    theirs = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1])
    assert snapshot(model).is_portable and theirs.decode().strip() == snapshot(model).fingerprint


def test_hooks_on_every_module_are_refused(model):
    before = snapshot(model)
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert not before.is_current()
        with pytest.raises(tc.UnsupportedError, match="set for all modules"):
            snapshot(model)
