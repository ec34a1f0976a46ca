"""How time and memory change with shape, threads, batch and precision. Run on a quiet machine."""

import gc
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil
import torch
from timing import seconds

import tilecast as tc
from tilecast.bench.workload import Workload
from tilecast.hub.loading import silence_transformers

BERT = Workload("google-bert/bert-large-cased-whole-word-masking-finetuned-squad", 1, 384)
RESNET = Workload("microsoft/resnet-50", 80, 1)
ROUNDS = 9

_held: dict[str, Any] = {}  # in a worker process


def tokens(batch: int, length: int) -> dict[str, torch.Tensor]:
    ids = torch.randint(1000, (batch, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def arena_bytes(program: Any, inputs: dict[str, torch.Tensor]) -> int:
    return program._executable.arena_bytes(program._signature.bind((), inputs).sizes)


def memory_and_shapes() -> None:
    # A first compile loads torch's and LLVM's own code, which is no part of any program.
    tc.compile(torch.nn.Linear(4, 4), (torch.ones(2, 4),))
    module, inputs = BERT.load()
    weights = sum(it.nbytes for it in module.parameters())
    del module
    gc.collect()
    before = psutil.Process().memory_info().rss
    program = tc.compile(BERT.load()[0], inputs)
    program(**inputs)
    gc.collect()
    kept = psutil.Process().memory_info().rss - before - arena_bytes(program, inputs)
    print(f"resident without the module, less the arena: {kept / weights:.3f} of the weights")

    arenas = {it: arena_bytes(program, tokens(1, it)) / 1e6 for it in (128, 256, 512)}
    print("arena:", ", ".join(f"{size:.1f} MB at {it}" for it, size in arenas.items()))
    new_shapes = [tokens(batch, length) for batch in (1, 2, 3) for length in range(3, 9)]
    planning = max(seconds(lambda it=it: arena_bytes(program, it)) for it in new_shapes)
    print(f"checking and planning a new shape: at most {planning * 1e3:.2f} ms")

    narrow = tc.compile(BERT.load()[0], inputs, precision="16bit")
    ratio = _matrix_bytes(narrow) / _matrix_bytes(program)
    print(f"packed matrices at 16bit: {ratio:.3f} of float32's")


def _matrix_bytes(program: Any) -> int:
    types = (it.recipe.outputs[0].type for it in program._executable.weights.by_label.values())
    return sum(it.nbytes for it in types if it.rank == 3)


def _prepare(threads: int) -> None:
    silence_transformers()
    module, inputs = BERT.load()
    program = tc.compile(module, inputs, threads=threads)
    _held["call"] = lambda: program(**inputs)
    _held["call"]()


def _time_call() -> float:
    return seconds(_held["call"])


def threads_against_processes() -> None:
    context = multiprocessing.get_context("spawn")
    first, second, threaded = (ProcessPoolExecutor(1, context) for _ in range(3))
    with first, second, threaded:
        for process, threads in ((first, 1), (second, 1), (threaded, 2)):
            process.submit(_prepare, threads).result()
        shares = []
        for _ in range(ROUNDS):
            together = [process.submit(_time_call) for process in (first, second)]
            calls_a_second = sum(1 / it.result() for it in together)
            shares.append(1 / threaded.submit(_time_call).result() / calls_a_second)
    print(f"two threads: {statistics.median(shares):.2f} of two one-thread processes' throughput")


def time_per_sample() -> None:
    module, inputs = RESNET.load()
    large = inputs["pixel_values"]
    for precision in ("float32", "16bit"):
        program = tc.compile(module, (large[:8],), precision=precision)
        ratios = []
        for _ in range(ROUNDS):
            program(large[:8])  # the arena is resized whenever the batch changes this much
            small = statistics.median(seconds(lambda it=program: it(large[:8])) for _ in range(5))
            program(large)
            ratios.append(seconds(lambda it=program: it(large)) / 10 / small)
        ratio = statistics.median(ratios)
        print(f"ResNet-50 at {precision}, time per sample at batch 80: {ratio:.2f} of batch 8's")


if __name__ == "__main__":
    silence_transformers()
    memory_and_shapes()
    threads_against_processes()
    time_per_sample()
