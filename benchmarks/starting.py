"""Time to the first answer, and peak memory, of `tilecast run`. Run on a quiet machine."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

from tilecast.bench.generation.llama_cpp import LlamaBuild
from tilecast.runtime.machine import usable_cores

CHAT, EMBEDDER = "HuggingFaceTB/SmolLM2-360M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
ASKED = "--chat", "--prompt", "Why is the sky blue?", "--max-new-tokens", "16"
TEXT = "--text", "A sentence to embed"
PROMPT_TOKENS = 36  # of that question in its template
TILECAST = sys.executable, "-m", "tilecast"
IMPORT = "from transformers import LlamaForCausalLM; print()"
ONNX_RUNTIME = """
import sys, numpy as np, onnxruntime, tokenizers
ids = np.array([tokenizers.Tokenizer.from_file(sys.argv[2]).encode(sys.argv[3]).ids])
inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
print(onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)[0].mean(1))
"""
PACKED = """
import sys, tilecast as tc
(program,) = tc.pipeline(sys.argv[1], precision="8bit")._programs
print(program._executable.weights.nbytes)
"""
LLAMA_8B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}


def measured(*command: object) -> tuple[float, float]:
    """Seconds until the first byte of output, and the peak of resident megabytes."""
    began = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, stderr=errors)
        process.stdout.read(1)
        seconds = time.perf_counter() - began
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        if status:
            raise SystemExit(errors.read().decode())
    return seconds, usage.ru_maxrss * 1024 / 1e6


def packed_megabytes(model: object) -> float:
    return int(subprocess.check_output([sys.executable, "-c", PACKED, str(model)])) / 1e6


def starts(rounds: int, folder: Path) -> None:
    chat = *TILECAST, "run", CHAT, "--precision=8bit", *ASKED
    seconds, peak = measured(*chat)
    print(f"cold: {seconds:.1f} s, {peak:.0f} MB, for {packed_megabytes(CHAT):.0f} MB packed")
    measured(*TILECAST, "compile", CHAT, "--precision=8bit", "-o", folder / "chat.tcast")
    measured(*TILECAST, "compile", EMBEDDER, "-o", folder / "embedder.tcast")
    files = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", it)
        for it in ("onnx/model.onnx", "tokenizer.json")
    )
    commands = {
        "importing transformers": (sys.executable, "-c", IMPORT),
        "SmolLM2 by name": chat,
        "SmolLM2 from a file": (*TILECAST, "run", folder / "chat.tcast", *ASKED),
        "MiniLM by name": (*TILECAST, "run", EMBEDDER, *TEXT),
        "MiniLM from a file": (*TILECAST, "run", folder / "embedder.tcast", *TEXT),
        "MiniLM in ONNX Runtime": (sys.executable, "-c", ONNX_RUNTIME, *files, TEXT[1]),
    }
    if program := shutil.which("llama-bench"):
        build = LlamaBuild(Path(program).parent)
        build.require_native()
        with ProcessPoolExecutor(1) as apart:  # a child's peak of memory starts from its parent's
            apart.submit(build.quantise, CHAT, "Q8_0", folder / "m.gguf").result()
        flags = "-p", PROMPT_TOKENS, "-n", 0, "-r", 1, "--no-warmup", "-o", "jsonl"
        threads = "-t", usable_cores()
        commands["SmolLM2 in llama.cpp"] = program, "-m", folder / "m.gguf", *threads, *flags
    _, *runs = ([measured(*it) for it in commands.values()] for _ in range(1 + rounds))
    for at, name in enumerate(commands):
        seconds, peak = np.median([run[at] for run in runs], 0)
        share = statistics.median(run[at][0] / run[0][0] for run in runs)
        print(f"{name}: {seconds:.2f} s, {share:.2f} of the import, {peak:.0f} MB")


def write_large_checkpoint(folder: Path) -> None:
    """Llama's 8B shape in bfloat16, a shard for each layer. Matrices repeat one block of noise."""
    hidden, inner, words = (
        LLAMA_8B[it] for it in ("hidden_size", "intermediate_size", "vocab_size")
    )
    noise = np.random.default_rng(0).normal(0, 0.02, 9_999_991).astype(ml_dtypes.bfloat16)
    layer = {f"self_attn.{it}_proj": (hidden // (1 if it in "qo" else 4), hidden) for it in "qkvo"}
    layer |= {"mlp.gate_proj": (inner, hidden), "mlp.up_proj": (inner, hidden)}
    layer |= {"mlp.down_proj": (hidden, inner)}
    layer |= {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
    shards = [{"model.embed_tokens": (words, hidden), "model.norm": (hidden,)}]
    shards += [{"lm_head": (words, hidden)}]
    for number in range(LLAMA_8B["num_hidden_layers"]):
        shards.append({f"model.layers.{number}.{name}": shape for name, shape in layer.items()})
    files = {}
    for number, shard in enumerate(shards):
        tensors = {
            f"{name}.weight": np.resize(noise[number:], shape)
            if shape[1:]
            else np.ones(shape, noise.dtype)
            for name, shape in shard.items()
        }
        save_file(tensors, folder / f"{number}.safetensors", {"format": "pt"})
        files |= dict.fromkeys(tensors, f"{number}.safetensors")
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text(json.dumps(LLAMA_8B))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(CHAT, name), folder)


def large_start(folder: Path) -> None:
    (model := folder / "llama").mkdir()
    write_large_checkpoint(model)
    for start in ("cold", "warm"):
        seconds, peak = measured(*TILECAST, "run", model, "--precision=8bit", *ASKED)
        print(f"8B, {start}: {seconds:.1f} s, {peak:.0f} MB", flush=True)
    print(f"8B: {packed_megabytes(model):.0f} MB packed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--large", action="store_true", help="an 8B model; needs 26 GB of disk")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TILECAST_CACHE"] = str(Path(scratch, "cache"))
        large_start(Path(scratch)) if options.large else starts(options.rounds, Path(scratch))
