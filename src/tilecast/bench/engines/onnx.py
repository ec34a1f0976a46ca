"""The runtimes that take an ONNX file, or a PyTorch model by way of one."""

from __future__ import annotations

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from tilecast.bench.engines.job import Job, TimedCall
from tilecast.bench.onnx_file import OnnxFile
from tilecast.bench.store import digest

if TYPE_CHECKING:
    import torch

_OPSET = 23  # the first with attention as one op, which both runtimes have a kernel for


def onnx_runtime(job: Job) -> TimedCall:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    # Each sub-batch has a session, whose threads must not spin through the next one's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(_exported(job), options, ["CPUExecutionProvider"])
    arrays = job.arrays
    return lambda: session.run(None, arrays)


def openvino(job: Job) -> TimedCall:
    import openvino

    precision = {"float32": "f32", "bfloat16": "bf16"}[job.precision]
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    settings["INFERENCE_NUM_THREADS"] = str(job.threads)
    compiled = openvino.Core().compile_model(_exported(job), "CPU", settings)
    arrays = job.arrays
    return lambda: compiled(arrays).to_tuple()


def _exported(job: Job) -> Path:
    if isinstance(job.source, OnnxFile):
        return job.source.path
    types = [(name, it.dtype, it.shape) for name, it in job.arrays.items()]
    exporters = [version(it) for it in ("torch", "transformers", "onnxscript")]
    folder = job.folder / digest({}, job.model.digest, types, exporters, _OPSET)
    if not folder.exists():  # a folder, since large weights go in files of their own
        with tempfile.TemporaryDirectory(dir=job.folder) as draft:
            _export(job.model.module, job.tensors(), Path(draft, "model.onnx"))
            Path(draft).rename(folder)
    return folder / "model.onnx"


def _export(module: torch.nn.Module, inputs: dict[str, torch.Tensor], path: Path) -> None:
    import torch

    try:
        torch.onnx.export(module, (), path, kwargs=inputs, opset_version=_OPSET, verbose=False)
    except torch.onnx.OnnxExporterError:  # it fails on T5, which the older exporter takes
        wrapper = torch.nn.Module()
        wrapper.model = module
        wrapper.forward = lambda *it: module(**dict(zip(inputs, it, strict=True))).to_tuple()
        arguments, names = tuple(inputs.values()), list(inputs)
        torch.onnx.export(wrapper.eval(), arguments, str(path), input_names=names, dynamo=False)
