"""A GGUF file's architecture and tensors, as transformers names and lays them out."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import transformers

from tilecast.errors import FileError
from tilecast.hub.checkpoint import Checkpoint
from tilecast.hub.gguf.file import GgufFile, open_gguf
from tilecast.hub.gguf.tokenizer import ending_tokens
from tilecast.hub.mapping import mapped_model, tensor_of
from tilecast.runtime.weights.sources import Source, SourceWeights

_ROPE_DIVISORS, _TABLE, _HEAD = "rope_freqs.weight", "token_embd.weight", "output.weight"
_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
}
_SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
_ROPE_BASE = 10000.0  # unless the file says
_GEMMA_27B_LAYERS = 62  # that model alone scales its scores by another size, which no file gives

Metadata = dict[str, Any]  # an architecture's own, less its prefix; each reader pops what it takes


def _experts(own: Metadata, config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "num_experts": own.pop("expert_count"),
        "num_experts_per_tok": own.pop("expert_used_count"),
        "moe_intermediate_size": own.pop("expert_feed_forward_length"),
        "norm_topk_prob": True,
    }


def _gemma(own: Metadata, config: Mapping[str, Any]) -> dict[str, Any]:
    is_27b = config["num_hidden_layers"] == _GEMMA_27B_LAYERS
    share = config["hidden_size"] // config["num_attention_heads"]
    local = {"rope_type": "default", "rope_theta": own.pop("rope.freq_base_swa", _ROPE_BASE)}
    return {
        "query_pre_attn_scalar": share if is_27b else config["head_dim"],
        "sliding_window": own.pop("attention.sliding_window"),
        "final_logit_softcapping": own.pop("final_logit_softcapping", None) or None,
        "rope_parameters": {
            "full_attention": config["rope_parameters"],
            "sliding_attention": local,
        },
    }


@dataclass(frozen=True)
class _Architecture:
    model_type: str
    head: str
    settings: Callable[[Metadata, Mapping[str, Any]], dict[str, Any]] = lambda own, config: {}
    names: Mapping[str, str] = field(default_factory=dict)
    interleaves_heads: bool = False  # queries and keys rotate neighbours, not halves
    norm_offset: int = 0  # the file has added this to every norm's weight


_ARCHITECTURES = {
    "llama": _Architecture("llama", "LlamaForCausalLM", interleaves_heads=True),
    "qwen2": _Architecture("qwen2", "Qwen2ForCausalLM"),
    "qwen3": _Architecture("qwen3", "Qwen3ForCausalLM"),
    "qwen3moe": _Architecture("qwen3_moe", "Qwen3MoeForCausalLM", _experts),
    "gemma3": _Architecture(
        "gemma3_text",
        "Gemma3ForCausalLM",
        _gemma,
        {
            "post_attention_norm": "post_attention_layernorm",
            "ffn_norm": "pre_feedforward_layernorm",
            "post_ffw_norm": "post_feedforward_layernorm",
        },
        norm_offset=1,
    ),
}


def model_of(loader: Any, checkpoint: Checkpoint) -> tuple[Any, dict[str, Any]]:
    """As `mapped_model` gives it."""
    file = open_gguf(checkpoint.gguf_path())
    config = config_of(file.path)
    model, report = mapped_model(loader, checkpoint, config, _state_of(file, config))
    if unused := {*report["unexpected_keys"]} - {"lm_head.weight"}:  # it may have no head
        raise file.refusal(f"a tensor for {min(unused)}")
    if missing := report["missing_keys"]:
        raise FileError(f"the GGUF file has no tensor for {min(missing)}", at=file.path)
    if _ROPE_DIVISORS in file.tensors:  # Llama 3's scaling
        rotary, divisors = model.base_model.rotary_emb, tensor_of(file.sources()[_ROPE_DIVISORS])
        rotary.inv_freq = rotary.original_inv_freq = rotary.inv_freq / divisors
    return model, report


def config_of(path: str) -> Any:
    """Refuses a setting that it does not know, which might change the results."""
    architecture = _architecture_of(file := open_gguf(path))
    prefix = f"{file.metadata['general.architecture']}."
    own = {key[len(prefix) :]: it for key, it in file.metadata.items() if key.startswith(prefix)}
    if by_layer := [key for key, it in own.items() if isinstance(it, list)]:
        raise file.refusal(f"a list for {prefix}{by_layer[0]}")
    try:
        config = {theirs: own.pop(key) for key, theirs in _SETTINGS.items()}
        if (layers := config["num_hidden_layers"]) > len(file.tensors):  # all would be built
            raise FileError(f"the GGUF file has too few tensors for {layers} layers", at=file.path)
        heads = config["num_attention_heads"]
        size = own.pop("attention.key_length", config["hidden_size"] // heads)
        config |= {
            "num_key_value_heads": own.pop("attention.head_count_kv", heads),
            "head_dim": size,
            "vocab_size": file.tensors[_TABLE].shape[0],
            "rope_parameters": _rope_of(file, own, config["max_position_embeddings"]),
        }
        config |= architecture.settings(own, config)
    except KeyError as error:
        raise FileError(f"the GGUF file lacks {error}", at=file.path) from None
    usual = {"attention.value_length": size, "rope.dimension_count": size, "attention.causal": True}
    for key, value in own.items():
        if key != "vocab_size" and value != usual.get(key, 0):
            raise file.refusal(f"{prefix}{key} = {value!r:.40}")
    return transformers.AutoConfig.for_model(
        architecture.model_type,
        architectures=[architecture.head],
        tie_word_embeddings=_HEAD not in file.tensors,
        attention_bias="blk.0.attn_output.bias" in file.tensors,
        mlp_bias="blk.0.ffn_up.bias" in file.tensors,
        bos_token_id=file.metadata.get("tokenizer.ggml.bos_token_id"),
        eos_token_id=ending_tokens(file) or None,
        pad_token_id=None,
        **config,
    )


def _architecture_of(file: GgufFile) -> _Architecture:
    name = file.metadata.get("general.architecture")
    if not isinstance(name, str) or name not in _ARCHITECTURES:
        fix = f"GGUF is read for {', '.join(_ARCHITECTURES)}; use the model's own checkpoint"
        raise file.refusal(f"the architecture {name!r:.40}", fix)
    return _ARCHITECTURES[name]


def _rope_of(file: GgufFile, own: Metadata, context: int) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": own.pop("rope.freq_base", _ROPE_BASE)}
    kind, factor = own.pop("rope.scaling.type", "linear"), own.pop("rope.scaling.factor", 0)
    trained = own.pop("rope.scaling.original_context_length", context)
    own.pop("rope.scaling.finetuned", None)
    if kind == "none" or factor in (0, 1):
        return rope
    if kind not in ("linear", "yarn"):
        raise file.refusal(f"the RoPE scaling {kind!r:.40}")
    rope |= {"rope_type": kind, "factor": factor}
    return rope | {"original_max_position_embeddings": trained} if kind == "yarn" else rope


def _state_of(file: GgufFile, config: Any) -> dict[str, torch.Tensor]:
    architecture, state = _architecture_of(file), {}
    names = {**_NAMES, **architecture.names}
    for name, source in file.sources().items():
        if name == _ROPE_DIVISORS:
            continue
        parts = re.fullmatch(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)", name)
        if not parts or parts[2] not in names:
            raise file.refusal(f"the tensor {name!r:.60}")
        layer, role, kind = parts.groups()
        if architecture.interleaves_heads and role in ("attn_q", "attn_k"):
            source = _with_halves_apart(source, config.head_dim)
        tensor = tensor_of(source)
        if architecture.norm_offset and role.endswith("norm"):
            tensor = tensor - architecture.norm_offset
        state[f"{f'model.layers.{layer}.' if layer else ''}{names[role]}.{kind}"] = tensor
    for name in [it for it in state if it.endswith("experts.gate_proj.weight")]:
        experts = name.removesuffix("gate_proj.weight")
        gate, up, down = (state.pop(f"{experts}{it}_proj.weight") for it in ("gate", "up", "down"))
        state[f"{experts}gate_up_proj"] = torch.cat([gate, up], 1)
        state[f"{experts}down_proj"] = down
    return state


def _with_halves_apart(source: Source, head_size: int) -> Source:
    """Each head's even rows, and then its odd ones. A row's blocks move as they are."""
    stored = source.stored()
    moved = stored.reshape(-1, head_size // 2, 2, *stored.shape[1:]).swapaxes(1, 2)
    place = SourceWeights().spilled(moved.reshape(stored.shape))
    return replace(source, place=place, is_in_checkpoint=False)
