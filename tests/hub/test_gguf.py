"""GGUF files, against the same weights in transformers."""

import numpy as np
import pytest
import torch
from gguf_support import TOKENS, tiny, write_gguf
from graph_support import has_block_float

import tilecast as tc
from tilecast.cli.main import main
from tilecast.hub.loading import load_config, load_model, load_tokenizer

IDS = torch.randint(3, len(TOKENS), (2, 20), generator=torch.Generator().manual_seed(0))
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 1e4, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 16}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
MODELS = {
    "llama": ({"rope_parameters": LLAMA_3}, {}),
    "qwen2": (
        {"rope_parameters": YARN},
        {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 4.0,
            "rope.scaling.original_context_length": 16,
        },
    ),
    "qwen3": ({"tie_word_embeddings": True}, {}),
    "qwen3moe": (
        {**EXPERTS, "norm_topk_prob": True},
        {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 64},
    ),
    "gemma3": (
        {"num_hidden_layers": 6, "sliding_window": 8, "query_pre_attn_scalar": 32},
        {"attention.sliding_window": 8, "rope.freq_base": 1e6},
    ),
}


def written(folder, architecture, block_type):
    settings, own = MODELS[architecture]
    model, tensors = tiny(architecture, **settings), {}
    if architecture == "llama":
        plain = 1e4 ** -(torch.arange(16) / 16)
        tensors["rope_freqs.weight"] = plain / model.model.rotary_emb.inv_freq, "F32"
    metadata = {f"{architecture}.{key}": value for key, value in own.items()}
    return model, write_gguf(folder / "m.gguf", model, architecture, block_type, metadata, tensors)


def error_of(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    ("architecture", "block_type"),
    [*zip(MODELS, ["Q5_0", "F16", "Q8_0", "Q4_1", "BF16"], strict=True)],
)
def test_each_architecture_is_the_model_that_was_written(tmp_path, architecture, block_type):
    model, path = written(tmp_path, architecture, block_type)
    loaded = load_model("AutoModelForCausalLM", str(path))
    assert error_of(loaded(IDS).logits.detach(), model(IDS).logits) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["llama", "qwen3moe"])
def test_a_compiled_file_keeps_its_levels(tmp_path, architecture):
    model, _ = written(tmp_path, architecture, "Q4_0")
    compiled = tc.from_pretrained(tmp_path, gguf_file="m.gguf")
    assert error_of(compiled(IDS).logits, model(IDS).logits) < 3e-3
    (program,) = compiled.programs
    if has_block_float():
        assert program._executable.weights.nbytes < 0.8 * model.num_parameters()


def test_yarn_extends_the_whole_context_unless_the_file_says(tmp_path):
    model = tiny("qwen2", rope_parameters=YARN | {"original_max_position_embeddings": 64})
    own = {"qwen2.rope.scaling.type": "yarn", "qwen2.rope.scaling.factor": 4.0}
    path = write_gguf(tmp_path / "m.gguf", model, "qwen2", metadata=own)
    loaded = load_model("AutoModelForCausalLM", str(path))
    assert error_of(loaded(IDS).logits.detach(), model(IDS).logits) < 1e-5


def test_a_pipeline_chats_starts_again_and_saves(tmp_path, capsys):
    model, path = written(tmp_path, "qwen3", "Q4_0")
    ids = load_tokenizer(str(path))("user: the<|im_end|>", add_special_tokens=False).input_ids
    expected = model.generate(torch.tensor([ids]), max_new_tokens=6)[0, len(ids) :].tolist()
    chat = [{"role": "user", "content": "the"}]
    (pipe := tc.pipeline(path)).save(tmp_path / "m.tcast")
    assert (tmp_path / "m.tcast").stat().st_size < 2 * path.stat().st_size
    for opened in (pipe, tc.pipeline(path), tc.pipeline(tmp_path / "m.tcast")):
        assert opened.generate(chat, max_new_tokens=6).tokens == expected
        assert ("q4_32_matmul" in opened._programs[0].explain()) == has_block_float()
    assert main(["run", str(path), "--prompt", "the", "--max-new-tokens=3"]) == 0
    assert capsys.readouterr().out == pipe("the", max_new_tokens=3) + "\n"


def test_the_tokenizer_splits_as_the_file_says(tmp_path):
    def pieces(text, **metadata):
        own = {f"tokenizer.ggml.{key}": value for key, value in metadata.items()}
        path = write_gguf(tmp_path / f"{len(text)}.gguf", tiny("llama"), metadata=own)
        ids = (tokenizer := load_tokenizer(str(path)))(text).input_ids
        assert tokenizer.decode(ids, skip_special_tokens=True) == text.replace("</s>", "")
        return tokenizer.convert_ids_to_tokens(ids)

    assert pieces(" the12</s>") == ["<s>", "Ġthe", "1", "2", "</s>"]
    assert pieces(" the12", pre="llama-bpe", add_bos_token=False) == ["Ġthe", "12"]
    tokens = ["<s>", "</s>", "<0xC3>", "<0xA9>", *"▁abc", "ab", "bc", "▁a"]
    scored = {"tokens": tokens, "scores": [0.0] * 8 + [-2.0, -1.0, -3.0]}
    kinds = [3, 3, 6, 6] + [1] * 7
    expected = ["<s>", "▁a", "bc", "<0xC3>", "<0xA9>"]
    assert pieces("abcé", model="llama", token_type=kinds, **scored) == expected


def test_what_a_file_leaves_unsaid_of_its_tokenizer(tmp_path):
    tokens = ["<unk>", "<s>", "</s>", "<end_of_turn>", "▁", "a"]
    own = {"model": "llama", "tokens": tokens, "token_type": [2, 3, 3, 1, 1, 1]}
    own |= {"scores": [0.0] * 6, "bos_token_id": None, "eos_token_id": None}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in own.items()}
    path = str(write_gguf(tmp_path / "m.gguf", tiny("llama"), metadata=metadata))
    assert load_tokenizer(path)("aéé<end_of_turn>").input_ids == [1, 4, 5, 0, 3]
    assert load_config(path).eos_token_id == [2, 3]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"metadata": {"llama.expert_count": 8}}, "llama.expert_count = 8 is not supported"),
        ({"metadata": {"llama.rope.dimension_count": 8}}, "rope.dimension_count = 8"),
        ({"metadata": {"tokenizer.ggml.pre": "other"}}, "pre-tokenizer 'other'"),
        ({"metadata": {"split.count": 2}}, "several GGUF files"),
        ({"metadata": {"llama.block_count": 3}}, "has no tensor for model.layers.2"),
        ({"metadata": {"llama.block_count": 1}}, "a tensor for model.layers.1"),
        ({"tensors": {"x.weight": (np.zeros((1, 18), np.uint8), "IQ4_NL")}}, "block type IQ4_NL"),
        ({"tensors": {"x.weight": (np.zeros(4, np.float32), "F32")}}, "tensor 'x.weight'"),
        ({"tensors": {"output.bias": (np.ones(len(TOKENS), "f"), "F32")}}, "for lm_head.bias"),
        ({"metadata": {"llama.attention.head_count_kv": [2, 1]}}, "a list for llama.attention"),
        ({"metadata": {"llama.block_count": 1 << 30}}, "too few tensors"),
        ({"metadata": {"llama.attention.head_count": 0}}, "do not fit together"),
        ({"metadata": {"llama.feed_forward_length": 64}}, "do not fit together"),
        ({"metadata": {"tokenizer.ggml.merges": ["no such"]}}, "do not fit together"),
        ({"architecture": "olmo2"}, "architecture 'olmo2'"),
    ],
)
def test_what_is_not_known_is_refused_by_name(tmp_path, changes, words):
    model = tiny(changes.get("architecture", "llama"))
    with pytest.raises(tc.Error, match=words):
        tc.pipeline(write_gguf(tmp_path / "m.gguf", model, **changes))


def test_damaged_files(tmp_path):
    whole = write_gguf(tmp_path / "m.gguf", tiny("llama")).read_bytes()
    count = whole.index(b"tokenizer.ggml.token_type") + 33
    block_type = whole.index(b"token_embd.weight") + 17 + 4 + 16
    cases = {
        **{whole[:size]: "cut short" for size in (6, 30, 3000, len(whole) - 100)},
        whole[:count] + b"\xff" * 8 + whole[count + 8 :]: "cut short",
        whole[:block_type] + b"\x63" + whole[block_type + 1 :]: "99.* is not a valid",
        b"": "an empty file",
        b"<html>": "a web page",
    }
    for number, (data, words) in enumerate(cases.items()):
        (damaged := tmp_path / f"{number}.gguf").write_bytes(data)
        with pytest.raises(tc.FileError, match=words):
            tc.pipeline(damaged)
    with pytest.raises(tc.ModelError, match="no such file"):
        tc.pipeline(tmp_path / "none.gguf")
