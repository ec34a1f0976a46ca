"""Measures files, the cache, live updates and verification, and prints each beside its target.

    python benchmarks/deployment.py [MODEL] [--seconds 60]

MODEL is a BERT for question answering. It needs about six times its size in memory and on disk.
"""

import argparse
import filecmp
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from timing import seconds

import tilecast as tc
from tilecast.hub.loading import load_model, silence_transformers

MODEL = "google-bert/bert-large-cased-whole-word-masking-finetuned-squad"
CALLERS = 8

# Prints the seconds that `import` and `load` take, and saves the result.
LOAD = """
import sys, time
began = time.perf_counter()
import numpy as np, tilecast as tc
imported = time.perf_counter()
program = tc.load(sys.argv[1])
print(imported - began, time.perf_counter() - imported)
np.save(sys.argv[3], program(**np.load(sys.argv[2])).start_logits)
"""
SAVE = "import sys, tilecast as tc; tc.load(sys.argv[1], share_weights=False).save(sys.argv[2])"

missed: list[str] = []


def report(what: str, figure: object, target: str = "", met: bool = True) -> None:
    verdict = ("met" if met else "MISSED") if target else ""
    print(f"{what:50} {figure!s:>22}  {target:14} {verdict}".rstrip(), flush=True)
    if not met:
        missed.append(what)


def report_true(what: str, holds: bool) -> None:
    report(what, "yes" if holds else "no", "yes", holds)


def tokens(length: int) -> dict[str, Any]:
    ids = np.random.default_rng(0).integers(5, 90, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def answer(program: tc.Program, inputs: dict[str, Any]) -> bytes:
    return program(**inputs).start_logits.tobytes()


def python(script: str, *arguments: Path) -> list[str]:
    return [sys.executable, "-c", script, *map(str, arguments)]


def kill_while_writing(command: list[str], folder: Path) -> bool:
    """Whether the process was caught with a draft in `folder`."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(folder.glob(".*.tmp")):
            time.sleep(0.005)
        time.sleep(0.05)
        process.kill()
    return any(folder.glob(".*.tmp"))


def measure_files(program: tc.Program, inputs: dict[str, Any], folder: Path) -> None:
    file, arrays, result = folder / "m.tcast", folder / "inputs.npz", folder / "result.npy"
    np.savez(arrays, **inputs)
    load, expected = python(LOAD, file, arrays, result), answer(program, inputs)
    report("save", f"{seconds(partial(program.save, file)):.2f} s")

    def timed_load() -> list[float]:
        return [*map(float, subprocess.check_output(load).split())]

    report("load, with no weights in the cache", f"{timed_load()[1]:.2f} s")
    importing, loading = np.median([timed_load() for _ in range(5)], axis=0)
    report("import tilecast in a fresh process", f"{importing:.2f} s")
    report("load after that, with a warm cache", f"{loading:.2f} s", "under 1 s", loading < 1)
    report_true("the loaded program is bit-equal", np.load(result).tobytes() == expected)

    copy = Path(shutil.copy(file, folder / "copy.tcast"))
    was_caught = kill_while_writing(python(SAVE, file, copy), folder)
    is_whole = filecmp.cmp(file, copy, shallow=False)
    report_true("killed while saving, the old file is whole", was_caught and is_whole)
    shutil.rmtree(folder / "cache" / "weights")
    was_caught = kill_while_writing(load, folder / "cache" / "weights")
    timed_load()
    is_right = np.load(result).tobytes() == expected
    report_true("killed while caching, the next load is right", was_caught and is_right)


def measure_updates(program: tc.Program, model: Any, inputs: dict[str, Any], file: Path) -> None:
    state = model.state_dict()
    for tensor in state.values():
        tensor *= 1.001
    full = seconds(partial(program.update_weights, state))
    report("update every weight", f"{full:.2f} s", "under 3 s", full < 3)
    name = next(name for name in state if name.endswith("intermediate.dense.weight"))
    update_one = partial(program.update_weights, {name: state[name]})
    one = statistics.median(seconds(update_one) for _ in range(9))
    shape = "x".join(map(str, state[name].shape))
    report(f"update one {shape} weight", f"{one * 1e3:.0f} ms", "under 50 ms", one < 0.05)

    fresh = tc.compile(model, inputs)
    report_true("bit-equal to a fresh compile", answer(program, inputs) == answer(fresh, inputs))
    ratio = time_ratio(program, fresh, inputs)
    report("time of a call, over a fresh compile's", f"{ratio:.3f}", "under 1.05", ratio < 1.05)

    loaded = tc.load(file)
    ratio = time_ratio(loaded, fresh, inputs)
    report("the same for a loaded program", f"{ratio:.3f}")
    for turn in ("first", "second"):
        full = seconds(partial(loaded.update_weights, state))
        report(
            f"update every weight of it, the {turn} time", f"{full:.2f} s", "under 3 s", full < 3
        )
    report_true("bit-equal to a fresh compile", answer(loaded, inputs) == answer(fresh, inputs))


def time_ratio(ours: tc.Program, theirs: tc.Program, inputs: dict[str, Any]) -> float:
    calls = partial(ours, **inputs), partial(theirs, **inputs)
    return statistics.median(seconds(calls[0]) / seconds(calls[1]) for _ in range(5))


def measure_verify(program: tc.Program, model: Any, inputs: dict[str, Any]) -> None:
    report_true("verify passes the sound program", tc.verify(program, model, inputs).passed)
    module = f"bert.encoder.layer.{model.config.num_hidden_layers // 2}.attention.self.value"
    weight = model.get_submodule(module).weight.detach()
    program.update_weights({f"{module}.weight": weight * 1.01})
    named = tc.verify(program, model, inputs).first_divergence
    report_true("verify names a weight that is 1% off", named == module)
    program.update_weights({f"{module}.weight": weight})


def measure_threads(program: tc.Program, model: Any, duration: float) -> None:
    """One weight in each layer changes, so a call that overlapped an update would show."""
    state, inputs = model.state_dict(), tokens(16)
    old = {name: it for name, it in state.items() if name.endswith("query.weight")}
    versions = [{name: it * 1.1 for name, it in old.items()}, old]
    known = {}
    for label, version in zip(("new", "old"), versions, strict=True):
        program.update_weights(version)
        known[answer(program, inputs)] = label
    deadline = time.monotonic() + duration

    def call(_: int) -> Counter[str]:
        seen: Counter[str] = Counter()
        while time.monotonic() < deadline:
            seen[known.get(answer(program, inputs), "mixed")] += 1
        return seen

    with ThreadPoolExecutor(CALLERS) as callers:
        counts, updates = callers.map(call, range(CALLERS)), 0
        while time.monotonic() < deadline:
            program.update_weights(versions[updates % 2])
            updates += 1
        seen = sum(counts, Counter())
    figure = f"{seen['mixed']} of {seen.total()}"
    what = f"mixed answers, {CALLERS} threads, {updates} updates, {duration:g} s"
    report(what, figure, "none", seen.keys() == {"old", "new"})

    time.sleep(0.5)
    before = sum(psutil.Process().cpu_times()[:2])
    time.sleep(2)
    used = sum(psutil.Process().cpu_times()[:2]) - before
    report("CPU time in 2 idle seconds", f"{used * 1e3:.0f} ms", "none", used < 0.015)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--length", type=int, default=384)
    parser.add_argument("--seconds", type=float, default=60, help="of calls during updates")
    options = parser.parse_args()
    silence_transformers()
    model = load_model("AutoModelForQuestionAnswering", options.model)
    inputs = tokens(options.length)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["TILECAST_CACHE"] = str(folder / "cache")
        program = tc.compile(model, inputs)
        measure_files(program, inputs, folder)
        measure_updates(program, model, inputs, folder / "m.tcast")
        measure_verify(program, model, inputs)
        measure_threads(program, model, options.seconds)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
