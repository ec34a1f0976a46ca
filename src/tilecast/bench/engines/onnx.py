"""The runtimes that take an ONNX file, or a PyTorch model by way of one."""

from __future__ import annotations

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import llvmlite.binding as llvm

from tilecast.bench.engines import quantisers
from tilecast.bench.engines.job import Job, TimedCall
from tilecast.bench.onnx_file import OnnxFile
from tilecast.bench.store import digest, kept_folder
from tilecast.extras import require_extra

if TYPE_CHECKING:
    import torch

_OPSET = 23  # the first with attention as one op, which both runtimes have a kernel for
_QUANTISERS_OF_ONNX_RUNTIME = {
    "int8": quantisers.with_onnx_runtime,
    "int8-dynamic": quantisers.dynamically_with_onnx_runtime,
}


def onnx_runtime(job: Job) -> TimedCall:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    # Each sub-batch has a session, whose threads must not spin through the next one's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    path = file_for(job)
    if quantise := _QUANTISERS_OF_ONNX_RUNTIME.get(job.precision):
        path = _quantised(path, job, quantise, "onnxruntime", "model.onnx")
    # This one would turn a transformer's quantised products back into float32 ones.
    disabled = ["MatMulAddFusion"] if quantise else []
    session = onnxruntime.InferenceSession(
        path, options, ["CPUExecutionProvider"], disabled_optimizers=disabled
    )
    arrays = job.arrays
    return lambda: session.run(None, arrays)


def openvino(job: Job) -> TimedCall:
    import openvino

    path = file_for(job)
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": str(job.threads)}
    if job.precision == "int8":  # what is left in floats takes the CPU's fastest type
        path = _quantised(path, job, quantisers.with_nncf, "nncf", "model.xml")
    else:
        settings["INFERENCE_PRECISION_HINT"] = {"float32": "f32", "bfloat16": "bf16"}[job.precision]
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    arrays = job.arrays
    return lambda: compiled(arrays).to_tuple()


def file_for(job: Job) -> Path:
    """The one that was given, or else an export of the PyTorch model."""
    if isinstance(job.source, OnnxFile):
        return job.source.path
    types = [(name, it.dtype, it.shape) for name, it in job.arrays.items()]
    exporters = [version(it) for it in ("torch", "transformers", "onnxscript")]
    folder = kept_folder(  # a folder, since large weights go in files of their own
        job.folder / digest({}, job.model.digest, types, exporters, _OPSET),
        lambda draft: _export(job.model.module, job.tensors(), draft / "model.onnx"),
    )
    return folder / "model.onnx"


def _quantised(
    source: Path,
    job: Job,
    quantise: Callable[[Path, Path, quantisers.Batches], None],
    package: str,
    name: str,
) -> Path:
    require_extra("bench", package)
    batches = [
        {key: batch.get(key, own)[*map(slice, own.shape)].copy() for key, own in job.arrays.items()}
        for batch in job.calibration
    ]
    host = llvm.get_host_cpu_name()  # the settings depend on it
    key = digest({}, [*map(digest, batches)], job.precision, package, version(package), host)
    folder = source.with_name(key)
    return kept_folder(folder, lambda draft: quantise(source, draft / name, batches)) / name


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
