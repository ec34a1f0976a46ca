"""Writes tiny models as GGUF files, as llama.cpp's converter lays them out."""

import gguf
import numpy as np
import torch
import transformers
from tokenizers import pre_tokenizers

SPECIAL = ["<s>", "</s>", "<|im_end|>"]
MERGES = ["Ġ t", "h e", "Ġt he", "1 2"]
TOKENS = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġt", "he", "Ġthe", "12"]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
SIZES = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2, "head_dim": 32}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": len(TOKENS)}
MODEL_TYPES = {"qwen3moe": "qwen3_moe", "gemma3": "gemma3_text"}
GEMMA_NORMS = {"post_attention_layernorm": "post_attention_norm", "pre_feedforward": "ffn_norm"}


def tiny(architecture, **settings):
    kind = MODEL_TYPES.get(architecture, architecture)
    config = transformers.AutoConfig.for_model(kind, pad_token_id=None, **SIZES | settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += torch.randn_like(weight) * 0.1
    return model


def write_gguf(path, model, architecture="llama", block_type="Q4_0", metadata=(), tensors=()):
    """Rounds the model's own weights to what the file holds. Metadata of None is left out."""
    config, writer = model.config, gguf.GGUFWriter(path, architecture)
    own = {
        "block_count": config.num_hidden_layers,
        "context_length": 64,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
    }
    kinds = [3 if token in SPECIAL else 1 for token in TOKENS]
    tokenizer = {"model": "gpt2", "pre": "smollm", "tokens": TOKENS, "token_type": kinds}
    tokenizer |= {"merges": MERGES, "bos_token_id": 0, "eos_token_id": 1, "add_bos_token": True}
    values = {f"{architecture}.{key}": value for key, value in own.items()}
    values |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    for key, value in (values | {"tokenizer.chat_template": TEMPLATE} | dict(metadata)).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    for name, weight in _named(model, architecture):
        is_rounded = weight.ndim > 1 and "gate_inp" not in name
        kind = gguf.GGMLQuantizationType[block_type if is_rounded else "F32"]
        data = gguf.quantize(weight.numpy().copy(), kind)
        weight.copy_(torch.from_numpy(gguf.dequantize(data, kind)))
        if architecture == "llama" and ("attn_q." in name or "attn_k." in name):
            halves = data.reshape(-1, 2, config.head_dim // 2, data.shape[1])
            data = halves.swapaxes(1, 2).reshape(data.shape)
        data = data + 1 if architecture == "gemma3" and "norm" in name else data
        writer.add_tensor(name, data, raw_dtype=kind)
    for name, (data, kind) in dict(tensors).items():
        writer.add_tensor(name, np.asarray(data), raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _named(model, architecture):
    kind = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, model.config.num_hidden_layers)
    for name, weight in model.named_parameters():
        layer = f"blk.{name.split('.')[2]}" if "layers" in name else ""
        norms = [own for part, own in GEMMA_NORMS.items() if part in name]
        if "experts.gate_up" in name:
            parts = f"{layer}.ffn_gate_exps.weight", f"{layer}.ffn_up_exps.weight"
            yield from zip(parts, weight.chunk(2, 1), strict=True)
        elif "experts.down" in name:
            yield f"{layer}.ffn_down_exps.weight", weight
        elif architecture == "gemma3" and norms:
            yield f"{layer}.{norms[0]}.weight", weight
        else:
            yield names.get_name(name, (".weight", ".bias")), weight
