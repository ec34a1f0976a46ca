"""Each runtime, set up from a loaded module and called as its documentation says.

Peers get the example's exact shapes, which is their best case. tilecast's stay symbolic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import tilecast

Run: TypeAlias = Callable[[], Sequence[Any]]

# Set before any peer is imported: some report home as they load.
NO_TELEMETRY = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "CI": "true",  # the only switch that OpenVINO had before 2026
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Job:
    module: Any
    inputs: dict[str, Any]
    threads: int
    folder: Path  # empty, and removed afterwards

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: tensor.numpy() for name, tensor in self.inputs.items()}


@dataclass(frozen=True)
class Engine:
    set_up: Callable[[Job], Run]
    packages: tuple[str, ...]  # the first one's version is reported


def _tilecast(job: Job) -> Run:
    program, inputs = tilecast.compile(job.module, job.inputs, threads=job.threads), job.inputs
    return lambda: program(**inputs).to_tuple()


def _calling(module: Any, inputs: dict[str, Any]) -> Run:
    import torch

    return torch.inference_mode()(lambda: module(**inputs).to_tuple())


def _eager(job: Job) -> Run:
    return _calling(job.module, job.inputs)


def _inductor(job: Job) -> Run:
    import torch._inductor.config

    torch._inductor.config.freezing = True
    return _calling(torch.compile(job.module, dynamic=False), job.inputs)


def _export_onnx(job: Job) -> Path:
    import torch

    path = job.folder / "model.onnx"
    torch.onnx.export(job.module, (), path, kwargs=job.inputs, verbose=False)
    return path


def _onnx_runtime(job: Job) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(_export_onnx(job), options, ["CPUExecutionProvider"])
    arrays = job.arrays
    return lambda: session.run(None, arrays)


def _openvino(job: Job) -> Run:
    import openvino

    # Left to itself it computes in bfloat16 where the CPU can.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    settings["INFERENCE_NUM_THREADS"] = str(job.threads)
    compiled = openvino.Core().compile_model(_export_onnx(job), "CPU", settings)
    arrays = job.arrays
    return lambda: compiled(arrays).to_tuple()


ENGINES = {
    "tilecast": Engine(_tilecast, ("tilecast",)),
    "torch": Engine(_eager, ("torch",)),
    "torch.compile": Engine(_inductor, ("torch",)),
    "onnxruntime": Engine(_onnx_runtime, ("onnxruntime", "onnx", "onnxscript")),
    "openvino": Engine(_openvino, ("openvino", "onnx", "onnxscript")),
}
