"""llama.cpp as a peer, timed by its own `llama-bench`. Run with NAME FILE, it writes a GGUF."""

import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tilecast.runtime.machine import usable_cores

# A feature of the CPU as LLVM names it, and as ggml does.
_FEATURES = {
    "avx2": "avx2",
    "fma": "fma",
    "f16c": "f16c",
    "avxvnni": "avx_vnni",
    "avx512f": "avx512",
    "avx512vnni": "avx512_vnni",
    "neon": "neon",
    "dotprod": "dotprod",
    "i8mm": "matmul_int8",
}
_REBUILD = "build llama.cpp on this machine, with GGML_NATIVE=ON and shared libraries"


def require_native(program: str) -> None:
    """Refuse a build without this CPU's vector instructions: a lead over it would mean nothing."""
    libraries = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    if not (found := re.search(r"libggml-cpu\S* => (/.*) \(", libraries)):
        raise SystemExit(f"cannot tell which instructions {program} uses; {_REBUILD}")
    kernels, host = ctypes.CDLL(found[1]), llvm.get_host_cpu_features()
    wanted = (name for feature, name in _FEATURES.items() if host.get(feature))
    if missing := [name for name in wanted if not kernels[f"ggml_cpu_has_{name}"]()]:
        raise SystemExit(f"{program} was built without {', '.join(missing)}; {_REBUILD}")


def rates(program: str, model: Path, prompt: int, new: int) -> tuple[float, float]:
    """Tokens a second: in a prompt of that length, and in the new ones after it."""

    def rate(*flags: object) -> float:
        command = [program, "-m", model, "-t", usable_cores(), "-r", 1, "-o", "json", *flags]
        output = subprocess.run([*map(str, command)], capture_output=True, check=True).stdout
        return json.loads(output)[0]["avg_ts"]

    return rate("-p", prompt, "-n", 0), rate("-p", 0, "-n", new, "-d", prompt)


def write_gguf(source: Any, path: Path) -> None:
    """A Llama at Q8_0, with no tokenizer: llama-bench draws its own tokens."""
    import gguf

    config, writer = source.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in source.named_parameters():
        kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
        data = gguf.quantize(tensor.detach().numpy(), kind)
        writer.add_tensor(names.get_name(name, (".weight",)), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    from tilecast.hub.loading import load_model

    write_gguf(load_model("AutoModelForCausalLM", sys.argv[1]), Path(sys.argv[2]))
