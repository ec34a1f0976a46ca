"""Each runtime, set up from a loaded module and called as its documentation says.

Peers get the example's exact shapes, which is their best case. tilecast's stay symbolic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
    precision: str  # tilecast's, or one of a peer's coarser modes
    skip_padding: bool
    folder: Path  # empty, and removed afterwards

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: tensor.numpy() for name, tensor in self.inputs.items()}


@dataclass(frozen=True)
class Engine:
    set_up: Callable[[Job], Run]
    packages: tuple[str, ...]  # the first one's version is reported
    coarser_modes: tuple[str, ...] = ()  # tried against 16bit, and counted if accurate enough


def _tilecast(job: Job) -> Run:
    inputs = job.inputs
    program = tilecast.compile(
        job.module,
        inputs,
        precision=job.precision,
        skip_padding=job.skip_padding,
        threads=job.threads,
    )
    return lambda: program(**inputs).to_tuple()


def _calling(module: Any, job: Job) -> Run:
    import torch

    inputs, is_coarse = job.inputs, job.precision == "bfloat16"

    def run() -> Sequence[Any]:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=is_coarse):
            return [output.float() for output in module(**inputs).to_tuple()]

    return run


def _in_best_layout(job: Job) -> Job:
    """oneDNN's convolutions are fastest channels-last."""
    import torch

    if "pixel_values" not in job.inputs:
        return job
    layout = {"memory_format": torch.channels_last}
    pixels = job.inputs["pixel_values"].contiguous(**layout)
    return replace(job, module=job.module.to(**layout), inputs={"pixel_values": pixels})


def _eager(job: Job) -> Run:
    job = _in_best_layout(job)
    return _calling(job.module, job)


def _inductor(job: Job) -> Run:
    import torch._inductor.config

    torch._inductor.config.freezing = True
    job = _in_best_layout(job)
    return _calling(torch.compile(job.module, dynamic=False), job)


def _export_onnx(job: Job) -> Path:
    import torch

    path = job.folder / "model.onnx"
    try:
        torch.onnx.export(job.module, (), path, kwargs=job.inputs, verbose=False)
    except torch.onnx.OnnxExporterError:  # it fails on T5, which the older exporter takes
        arguments, names = tuple(job.inputs.values()), list(job.inputs)
        torch.onnx.export(_by_position(job), arguments, str(path), input_names=names, dynamo=False)
    return path


def _by_position(job: Job) -> Any:
    import torch

    wrapper = torch.nn.Module()
    wrapper.model = job.module
    wrapper.forward = lambda *it: job.module(**dict(zip(job.inputs, it, strict=True))).to_tuple()
    return wrapper.eval()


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

    precision = {"float32": "f32", "bfloat16": "bf16"}[job.precision]
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    settings["INFERENCE_NUM_THREADS"] = str(job.threads)
    compiled = openvino.Core().compile_model(_export_onnx(job), "CPU", settings)
    arrays = job.arrays
    return lambda: compiled(arrays).to_tuple()


ENGINES = {
    "tilecast": Engine(_tilecast, ("tilecast",)),
    "torch": Engine(_eager, ("torch",), ("bfloat16",)),
    "torch.compile": Engine(_inductor, ("torch",)),
    "onnxruntime": Engine(_onnx_runtime, ("onnxruntime", "onnx", "onnxscript")),
    "openvino": Engine(_openvino, ("openvino", "onnx", "onnxscript"), ("bfloat16",)),
}
