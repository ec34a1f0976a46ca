"""A native build of llama.cpp, run through its own tools."""

import ctypes
import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from tilecast.bench import store
from tilecast.bench.generation.gguf_file import write_gguf
from tilecast.bench.generation.player import GenerationPlayer, Quality, Times
from tilecast.bench.generation_workload import CAUSAL, Passages
from tilecast.errors import Error, ResourceError
from tilecast.hub.loading import load_model, silence_transformers
from tilecast.ir.dtypes import F64

_TOOLS = _QUANTISE, _TIME, _COMPARE = "llama-quantize", "llama-batched-bench", "llama-perplexity"
_REBUILD = f"build {', '.join(_TOOLS)} on this machine, with GGML_NATIVE=ON and shared libraries"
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
_TRIES = 10
_WARM_UP = 16  # tokens, in llama-batched-bench
_LOG_RANGE, _LEVELS = 16, 65535  # of the log probabilities in llama-perplexity's file


@dataclass(frozen=True)
class LlamaBuild:
    folder: Path  # of its programs

    def require_native(self) -> None:
        """Refuse a build without this CPU's vector instructions: a lead over it means nothing."""
        if missing := [tool for tool in _TOOLS if not (self.folder / tool).is_file()]:
            raise ResourceError(f"there is no {missing[0]}", at=self.folder, fix=_REBUILD)
        libraries = _output_of("ldd", self.folder / _TIME)
        if not (found := re.search(r"libggml-cpu\S* => (/.*) \(", libraries)):
            raise ResourceError("cannot tell its instructions", at=self.folder, fix=_REBUILD)
        kernels, host = ctypes.CDLL(found[1]), llvm.get_host_cpu_features()
        wanted = (name for feature, name in _FEATURES.items() if host.get(feature))
        if missing := [name for name in wanted if not kernels[f"ggml_cpu_has_{name}"]()]:
            problem = f"it was built without {', '.join(missing)}"
            raise ResourceError(problem, at=self.folder, fix=_REBUILD)

    def version(self) -> str:
        found = re.search(r"version: (\S+)", self.run(_TIME, "--version"))
        return found[1] if found else ""

    def quantise(self, checkpoint: str, kind: str, path: Path) -> None:
        silence_transformers()
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            write_gguf(load_model(CAUSAL, checkpoint), whole := Path(scratch, "float32.gguf"))
            self.run(_QUANTISE, whole, path, kind)

    def run(self, tool: str, *arguments: object) -> str:
        return _output_of(self.folder / tool, *arguments)


@dataclass
class LlamaPlayer(GenerationPlayer):
    build: LlamaBuild

    def start(self) -> None:
        def quantise(folder: Path) -> None:
            self.build.quantise(self.passages.checkpoint, self.precision, folder / "model.gguf")

        built = self.build.folder, (self.build.folder / _QUANTISE).stat().st_mtime_ns
        key = store.digest({}, self.passages.digest, self.precision, built)
        self._model = store.kept_folder(self.folder / key, quantise) / "model.gguf"
        self._flash_attention = {"on", "off"}

    def quality(self) -> Quality:
        def compare(folder: Path) -> None:
            _write_reference(self.passages, reference := folder / "reference")
            count, length = self.passages.tokens.shape
            flags = "-c", length, "-b", length, "--kl-divergence", "--kl-divergence-base", reference
            # Each passage has a row, of the means so far. The third is the divergence.
            last_row = rf"(?m)^ *{count}(?: +\S+ ± +\S+){{2}} +(-?\d+\.\d+) ±"
            (folder / "divergence").write_text(self._found(last_row, _COMPARE, *flags))
            reference.unlink()

        key = store.digest({"tokens": self.passages.tokens})
        kept = store.kept_folder(self._model.with_name(key), compare) / "divergence"
        divergence, size = max(float(kept.read_text()), 0), self._model.stat().st_size
        return Quality(divergence, size, version=self.build.version())

    def take_turn(self) -> Times:
        """The first tries flash attention on and off. Each phase then keeps its faster setting."""
        times = {setting: self._times(setting) for setting in sorted(self._flash_attention)}
        for_prompt = min(times, key=lambda setting: times[setting].prompt)
        for_tokens = min(times, key=lambda setting: times[setting].token)
        self._flash_attention = {for_prompt, for_tokens}
        return Times(times[for_prompt].prompt, times[for_tokens].token)

    def _times(self, flash_attention: str) -> Times:
        prompt = len(self.passages.prompt)
        room = max(prompt + self.new, _WARM_UP)
        sizes = "-c", room, "-npp", prompt, "-ntg", self.new, "-npl", 1
        flags = *sizes, "-fa", flash_attention, "--output-format", "jsonl"
        row = json.loads(self._found(r'(\{.*"t_pp".*\})', _TIME, *flags))
        return Times(row["t_pp"], row["t_tg"] / self.new)

    def _found(self, pattern: str, tool: str, *flags: object) -> str:
        """These tools print from a thread that they do not wait for, so the end may be lost."""
        for _ in range(_TRIES):
            report = self.build.run(tool, "-m", self._model, "-t", self.threads, "-ngl", 0, *flags)
            if found := re.search(pattern, report):
                return found[1]
        raise Error(f"{tool} gave no result: {_last_line(report)}")


def _write_reference(passages: Passages, path: Path) -> None:
    """The file that llama-perplexity would write of a base model: its tokens, and then for each
    position a scale, an offset and 16-bit log probabilities."""
    logits, (count, length) = np.load(passages.logits, mmap_mode="r"), passages.tokens.shape
    words, step = logits.shape[-1], _LOG_RANGE / _LEVELS
    with path.open("wb") as file:
        file.write(b"_logits_")
        np.array([length, words, count, *passages.tokens.ravel()], np.int32).tofile(file)
        for row in logits.reshape(-1, words):
            below_top = row.astype(F64) - row.max()
            least = -_LOG_RANGE - np.log(np.exp(below_top).sum())
            np.array([step, least], np.float32).tofile(file)
            levels = np.rint((below_top + _LOG_RANGE).clip(0) / step).astype(np.uint16)
            np.pad(levels, (0, words % 2)).tofile(file)


def _output_of(*command: object) -> str:
    words = [*map(str, command)]
    done = subprocess.run(
        words,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"GGML_NO_BACKTRACE": "1"},  # so that the cause is the last line
    )
    if done.returncode:
        raise Error(f"{Path(words[0]).name} failed: {_last_line(done.stdout)}")
    return done.stdout


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]
