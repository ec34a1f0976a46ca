"""tilecast."""

from typing import Any

import tilecast
from tilecast.bench.engines.job import Job, TimedCall
from tilecast.bench.engines.onnx import file_for


def from_pytorch(job: Job) -> TimedCall:
    inputs = job.tensors()
    program = tilecast.compile(job.model.module.to(job.device), inputs, **_options(job))
    return lambda: program(**inputs).to_tuple()


def from_stablehlo(job: Job) -> TimedCall:
    file = job.file
    inputs = [*(job.arrays if job.device == "cpu" else job.tensors()).values()]
    program = tilecast.compile(
        file.path, function=file.function, weights=file.weights, **_options(job)
    )
    return lambda: program(*inputs)


def from_onnx(job: Job) -> TimedCall:
    inputs = job.arrays if job.device == "cpu" else job.tensors()
    program = tilecast.compile(file_for(job), job.arrays, **_options(job))
    return lambda: program(**inputs)


def _options(job: Job) -> dict[str, Any]:
    if job.device == "cuda":
        import torch

        torch.backends.cudnn.benchmark = True  # as for torch's own contestants
    return {name: getattr(job, name) for name in ("device", "precision", "skip_padding", "threads")}
