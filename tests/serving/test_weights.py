"""New weights and adapters while serving, against transformers and PEFT."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import save_file
from serving_support import ADMIN_KEY, chat_model, expected_text, serving, stalled, wait_until
from tiny_models import from_config

import tilecast as tc
from tilecast import Engine
from tilecast.runtime.weights.store import WeightStore
from tilecast.serving.lora import merged_adapter
from tilecast.serving.weights import LiveWeights

PROMPT = "A prompt of some length"


def adapted(source, folder, **settings):
    """Saves a random adapter, and gives the model with it merged."""
    config = peft.LoraConfig(init_lora_weights=False, **{"r": 2} | settings)
    model = peft.get_peft_model(copy.deepcopy(source), config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.2)
    model.save_pretrained(folder)
    return model.merge_and_unload()


@pytest.fixture
def site(llama, tmp_path):
    (folder := tmp_path / "weights").mkdir()
    with (
        Engine(tc.pipeline(llama.folder)) as engine,
        serving({"m": engine}, admin_key=ADMIN_KEY, weights_folder=folder) as site,
    ):
        site.folder = folder
        site.load = lambda **body: site.ask("/admin/weights", body, ADMIN_KEY)
        site.text = lambda: site.ask("/v1/completions", {"prompt": PROMPT})[1]["choices"][0]["text"]
        yield site


def test_adapters_and_files_replace_each_other(site, llama):
    other = chat_model(seed=1)
    save_file(other.state_dict(), site.folder / "other.safetensors")
    first = adapted(llama.source, site.folder / "first", target_modules=["q_proj", "v_proj"])
    second = adapted(llama.source, site.folder / "second", target_modules=["v_proj", "up_proj"])
    steps = [
        ({"path": "first"}, first),
        ({"path": "second"}, second),
        ({"unload": True}, llama.source),
        ({"path": "first"}, first),
        ({"path": "other.safetensors"}, other),
        ({"unload": True}, other),
    ]
    texts = [expected_text(source, PROMPT, 16) for _, source in steps]
    assert len({*texts}) == 4
    for number, ((body, _), text) in enumerate(zip(steps, texts, strict=True), 1):
        assert site.load(**body) == (200, {"model": "m", "weight_updates": number})
        assert site.text() == text


def test_only_the_admin_may_load_and_only_from_the_folder(site, llama, tmp_path):
    save_file(chat_model(seed=1).state_dict(), outside := tmp_path / "outside.safetensors")
    (site.folder / "link").symlink_to(outside)
    adapted(llama.source, site.folder / "adapter", target_modules=["q_proj"])
    (tensors := site.folder / "adapter" / "adapter_model.safetensors").rename(tmp_path / "moved")
    tensors.symlink_to(tmp_path / "moved")
    for path in ("../outside.safetensors", str(outside), "link", "adapter", "lost", "\0"):
        status, answer = site.load(path=path)
        assert status == 400 and "folder of weights has no" in answer["error"]["message"]
    assert site.ask("/admin/weights", {"unload": True})[0] == 401
    assert site.load()[0] == 400
    assert site.text() == expected_text(llama.source, PROMPT, 16)


def test_bad_weights_change_nothing(site, llama):
    merged = adapted(llama.source, site.folder / "good", target_modules=["q_proj"])
    site.load(path="good")
    adapted(llama.source, site.folder / "dora", target_modules=["q_proj"], use_dora=True)
    adapted(from_config("llama", hidden_size=16), site.folder / "bare", target_modules=["q_proj"])
    narrow = from_config("llama", "AutoModelForCausalLM", hidden_size=16)
    adapted(narrow, site.folder / "narrow", target_modules=["q_proj"])
    save_file({"model.norm.weight": torch.full([32], torch.nan)}, site.folder / "nan")
    (site.folder / "junk").write_bytes(b"junk")
    for path, problem in {
        "dora": "use_dora is True",
        "bare": "no weight 'layers.0",
        "narrow": "factors for",
        "nan": "not numbers",
        "junk": "not a safetensors file",
        ".": "cannot read an adapter's settings",
    }.items():
        status, answer = site.load(path=path)
        assert status == 400 and problem in answer["error"]["message"]
    assert site.text() == expected_text(merged, PROMPT, 16)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "head", "settings"),
    [
        ("gpt2", "CausalLM", {"target_modules": ["c_attn", "c_proj"]}),
        ("llama", "CausalLM", {"target_modules": ["embed_tokens", "lm_head"], "use_rslora": True}),
        (
            "llama",
            "CausalLM",
            {
                "target_modules": "all-linear",
                "rank_pattern": {"q_proj": 4},
                "alpha_pattern": {"[kv]_proj": 3},
            },
        ),
        ("bert", "SequenceClassification", {"task_type": "SEQ_CLS", "bias": "lora_only"}),
    ],
    ids=["transposed", "tables", "patterns", "biases and a head"],
)
def test_a_merge_is_that_of_peft(tmp_path, kind, head, settings):
    source = from_config(kind, f"AutoModelFor{head}")
    expected = adapted(source, tmp_path, **settings).state_dict()
    config = json.loads((path := tmp_path / "adapter_config.json").read_text())
    path.write_text(json.dumps(config | {"fan_in_fan_out": False}))  # which it does not rely on
    base = {name: tensor.numpy() for name, tensor in source.state_dict().items()}
    for name, tensor in (base | merged_adapter(tmp_path, base.__getitem__)).items():
        np.testing.assert_allclose(tensor, expected[name], atol=1e-6, err_msg=name)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_may_not_change_a_tied_weight(tmp_path):
    source = from_config("gpt2", "AutoModelForCausalLM")
    store = WeightStore()
    store.sources.add({name: tensor.numpy() for name, tensor in source.state_dict().items()})
    adapted(source, tmp_path, target_modules=["lm_head"])
    with pytest.raises(tc.InputError, match="are tied"):
        LiveWeights(SimpleNamespace(_module=SimpleNamespace(weights=store))).prepared(tmp_path)


def test_a_request_of_many_batches_sees_one_set_of_weights(bert):
    pipeline, texts = tc.pipeline(bert.folder), ["w1 w2"] * 50
    old, other = pipeline(texts), from_config("bert", initializer_range=0.1)
    with Engine(pipeline, batch_tokens=4) as engine, ThreadPoolExecutor() as threads:
        with stalled(pipeline):
            before = engine.embed(texts)
            wait_until(lambda: engine.admission._started)
            update = threads.submit(engine.update_weights, other.state_dict())
            wait_until(lambda: engine.admission._is_paused)
            after = engine.embed(texts)
        update.result()
    np.testing.assert_array_equal(before.result(), old)
    np.testing.assert_array_equal(after.result(), new := pipeline(texts))
    assert not np.allclose(old, new)
