"""Writes a transformers model as the float32 GGUF file that llama.cpp's quantiser reads."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tilecast.errors import UnsupportedError
from tilecast.ir.dtypes import F32, Array

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_ARCHITECTURES = "llama", "qwen2", "qwen3"  # transformers and llama.cpp call them the same


def write_gguf(model: PreTrainedModel, path: Path) -> None:
    """With no tokenizer: llama.cpp is given tokens."""
    import gguf

    config, kind = model.config, model.config.model_type
    _require_known(model)
    width = 2 * len(model.model.rotary_emb.inv_freq)  # of a head
    writer = gguf.GGUFWriter(path, kind)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_rope_freq_base(base := config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    if config.rope_parameters["rope_type"] == "llama3":  # stored as what divides each frequency
        plain = base ** -(np.arange(0, width, 2) / width)
        divisors = plain / model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", divisors.astype(F32))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        tensor = parameter.detach().numpy()
        if kind == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
            tensor = _with_halves_interleaved(tensor, width)
        writer.add_tensor(str(names.get_name(name, (".weight", ".bias"))), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _require_known(model: PreTrainedModel) -> None:
    config = model.config
    if config.model_type not in _ARCHITECTURES:
        problem = f"cannot write a {config.model_type} for llama.cpp"
        raise UnsupportedError(problem, fix=f"use {' or '.join(_ARCHITECTURES)}")
    scalings = ("default", "llama3") if config.model_type == "llama" else ("default",)
    lacking = {
        "its scaling of positions": config.rope_parameters["rope_type"] not in scalings,
        "a sliding window": getattr(config, "sliding_window", None),
        config.hidden_act: config.hidden_act != "silu",
    }
    for feature in filter(lacking.get, lacking):
        raise UnsupportedError(f"cannot write a model with {feature} for llama.cpp")


def _with_halves_interleaved(rows: Array, width: int) -> Array:
    """llama.cpp's Llama rotates neighbours, where transformers pairs the two halves of a head."""
    return rows.reshape(-1, 2, width // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
