"""A compiled model follows changes to itself, and its caches stay its own."""

import copy
import gc
import pickle
import weakref
from contextlib import suppress

import pytest
import torch
import transformers
from generation_support import CAUSAL, SEQ2SEQ, assert_generates_alike, pair, prompts
from support import assert_same_results
from tiny_models import from_config, tokens
from torch import nn

import tilecast as tc
from tilecast.hub.pretrained import compiled
from tilecast.runtime.options import Options


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def gpt2():
    torch.manual_seed(0)
    return pair("gpt2")


def small_encoder():
    """With no layers, it is quick to compile."""
    return pair("bert", "AutoModel", num_hidden_layers=0)


def assert_alike(models, **inputs):
    assert_same_results(*(it(**inputs) for it in models), 1e-4)


class Adapted(nn.Module):
    """A low-rank adapter, steered by plain attributes as PEFT's are."""

    def __init__(self, base, alpha):
        super().__init__()
        self.base, self.scaling, self.active = base, {"a": alpha, "b": -alpha}, ["a"]
        self.update = nn.Parameter(base.weight.flip(0))

    def forward(self, x):
        return sum((x @ self.update.T * self.scaling[it] for it in self.active), self.base(x))


def test_the_cache_of_graphs_never_serves_another_model():
    def change_attribute(model):
        model.transformer.ln_f.eps = 30.0

    def zero_the_mlp(model):
        model.transformer.h[0].mlp.register_forward_hook(lambda _, __, result: result * 0)

    for change in zero_the_mlp, change_attribute, lambda _: None:
        models = pair("gpt2", n_positions=41)
        for model in models:
            change(model)
        assert_generates_alike(models, prompts(2, 3), tokens=2)


def test_adapters_are_switched_after_the_first_call_and_back_with_no_compile():
    models, inputs = small_encoder(), tokens(2, 5)
    assert_alike(models, **inputs)
    for model in models:
        model.pooler.dense = Adapted(model.pooler.dense, 0.5)
    programs = []
    for active in "a", "b", "a":
        for model in models:
            model.pooler.dense.active[0] = active
            model.pooler.dense.update.mul_(0.5)
        assert_alike(models, **inputs)
        programs += models[0].programs
    assert programs[0] is programs[2] is not programs[1]


def test_a_new_attention_setting_is_followed():
    models, inputs = pair("bert", "AutoModel"), tokens(2, 5) | {"output_attentions": True}
    assert not models[0](**inputs).attentions  # only eager attention gives its weights
    for model in models:
        model.set_attn_implementation("eager")
    assert_alike(models, **inputs)


def test_a_change_between_two_tokens_is_seen():
    models, ids = pair("gpt2"), prompts(1, 4)["input_ids"]
    caches = [it(ids[:, :3], use_cache=True).past_key_values for it in models]
    for model in models:
        model.set_attn_implementation("eager")
        model.transformer.ln_f.eps = 30.0
        model.transformer.ln_f.bias.add_(1)
    ours, theirs = (it(ids[:, 3:], caches[at]).logits for at, it in enumerate(models))
    assert_same_results(ours, theirs, 1e-4)


def test_a_hook_on_the_whole_model_runs_once_in_each_call():
    models, inputs, calls = small_encoder(), tokens(2, 5), []
    for model in models:
        model.register_forward_hook(lambda it, _, result: calls.append(it) or result[0] + 1)
    for _ in range(2):
        assert_alike(models, **inputs)
    assert calls == [*models] * 2 and len(models[0].programs) == 1


def test_a_first_call_under_autocast_leaves_later_calls_exact():
    models, inputs = small_encoder(), tokens(2, 5)
    with torch.autocast("cpu"), suppress(tc.Error):
        models[0](**inputs)
    assert_alike(models, **inputs)


def test_a_hook_that_records_is_refused():
    (model, _), seen = small_encoder(), {}
    model.pooler.register_forward_hook(lambda _, __, result: seen.update(pooled=result))
    for _ in range(2):
        with pytest.raises(tc.Error, match=r"hook|keeps"):
            model(**tokens(2, 5))


def test_the_encoder_is_the_models_own():
    models = pair("t5", SEQ2SEQ, num_layers=0)
    for model in models:
        model.get_encoder().register_forward_hook(lambda _, __, result: result[0] + 1)
        model.get_encoder().final_layer_norm = nn.Tanh()
    assert_alike([it.get_encoder() for it in models], **tokens(2, 5))
    assert len(models[0].programs) == 1


@pytest.mark.slow
def test_sizes_that_a_program_excludes_compile_another():
    sizes = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    models = pair("wav2vec2", "AutoModelForCTC", num_hidden_layers=0, **sizes)
    for batch, samples in (1, 20), (1, 400), (2, 900), (1, 20):  # 20 samples make one frame
        assert_alike(models, input_values=torch.randn(batch, samples))
    assert len(models[0].programs) <= 2
    with pytest.raises(tc.InputError, match="'input_values' has size 3 on axis 1"):
        models[0](torch.randn(1, 3))


def test_a_call_that_does_not_ask_for_a_cache_gets_one_as_in_transformers(gpt2):
    model, source = gpt2
    ids = prompts(2, 6)["input_ids"]
    expected, prompt = source(ids).logits, ids[:, :4].clone()
    first = model(prompt)
    assert [*first] == [*source(prompt)] and first.past_key_values.get_seq_length() == 4
    prompt.zero_()
    result = first
    for at in 4, 5:
        result = model(ids[:, at : at + 1], past_key_values=result.past_key_values)
        assert_same_results(result.logits, expected[:, at : at + 1], 1e-4)

    _, cache = model(ids[:, :4], return_dict=False)
    cache.batch_select_indices([1])
    cache.crop(-1)
    assert_same_results(model(ids[1:, 3:], copy.deepcopy(cache)).logits, expected[1:, 3:], 1e-4)
    assert model(ids, use_cache=False).past_key_values is None

    model.transformer.ln_f.bias.add_(0)
    with pytest.raises(tc.InputError, match="has changed since"):
        model(ids[1:, 3:], cache)


@pytest.mark.slow
def test_an_encoder_decoder_gets_a_cache_too():
    models, inputs, ids = pair("t5", SEQ2SEQ), tokens(2, 5), tokens(2, 3)["input_ids"]
    cache = models[0](**inputs, decoder_input_ids=ids[:, :2]).past_key_values
    ours = models[0](**inputs, decoder_input_ids=ids[:, 2:], past_key_values=cache)
    theirs = models[1](**inputs, decoder_input_ids=ids)
    assert_same_results(ours.logits, theirs.logits[:, 2:], 1e-4)


def test_a_model_that_cannot_go_on_from_its_cache_says_so():
    (model, _), ids = pair("gpt2", "AutoModel", n_layer=0), prompts(1, 3)["input_ids"]
    with pytest.raises(tc.UnsupportedError, match="does not generate"):
        model(ids, past_key_values=model(ids).past_key_values)


@pytest.mark.parametrize("settings", [{"use_cache": True}, {}])
def test_a_cache_is_refused_by_another_model(gpt2, settings):
    other, ids = compiled(from_config("gpt2", CAUSAL), Options()), prompts(1, 3)["input_ids"]
    cache = gpt2[0](ids, **settings).past_key_values
    for model in other, gpt2[1]:
        with pytest.raises(tc.InputError, match=r"another model|belongs to a compiled model"):
            model(ids, past_key_values=cache)


def test_a_model_is_pickled_with_its_options_and_without_its_programs(gpt2):
    inputs = prompts(2, 3)
    model = compiled(gpt2[1], Options(threads=1))
    assert_generates_alike((model, gpt2[1]), inputs, tokens=2)
    twin = pickle.loads(pickle.dumps(model))
    assert isinstance(twin, transformers.GPT2LMHeadModel) and not twin.programs
    assert_generates_alike((twin, gpt2[1]), inputs, tokens=2)
    assert "1 threads" in twin.programs[0].explain()


def test_asking_for_hidden_states_leaves_the_model_as_it_was():
    models, inputs = pair("bert", "AutoModel"), tokens(2, 5)
    assert_alike(models, **inputs, output_hidden_states=True)
    assert tc.verify(models[0].programs[0], models[0], inputs | {"output_hidden_states": True})
    assert not pickle.loads(pickle.dumps(models[0])).encoder.layer[0]._forward_hooks


def test_a_compiled_model_is_traced_as_an_ordinary_one():
    (model, source), inputs = small_encoder(), tokens(2, 5)
    assert_alike((tc.compile(model, inputs), source), **inputs)


def test_a_dropped_model_frees_its_programs_with_no_collection():
    model, _ = small_encoder()
    model(**tokens(2, 5))
    weights = weakref.ref(model.programs[0]._executable.weights)
    gc.disable()
    try:
        del model
        assert weights() is None
    finally:
        gc.enable()
