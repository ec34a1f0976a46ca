"""`pipeline`: from a name, a folder or a file to something that takes text, images or sound."""

import os
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilecast.compiler import check_device
from tilecast.errors import FileError, ModelError, OptionError
from tilecast.extras import require_extra
from tilecast.frontends.keywords import options_from
from tilecast.hub.checkpoint import MODULES, Checkpoint, names_gguf
from tilecast.hub.loading import loading
from tilecast.hub.warm_starts import WarmStart
from tilecast.pipelines.tasks import TASKS, pipeline_of
from tilecast.runtime.files import PathLike
from tilecast.runtime.module import Module
from tilecast.runtime.options import KEEPS_LEVELS
from tilecast.runtime.tcast.file import blaming, read_module


def pipeline(name_or_folder_or_file: PathLike, task: str | None = None, **options: Any) -> Any:
    """A Hugging Face checkpoint or a saved pipeline, compiled, with its tokenizer or processor.

    `task` is by default the one that the checkpoint was saved for. `options` are those of
    `from_pretrained`, and `onnx_file` for an encoder that the repository also has in that form.
    Only the first start from PyTorch's weights needs torch and transformers.
    """
    return open_pipeline(name_or_folder_or_file, task, options)


def open_pipeline(
    path: PathLike,
    task: str | None,
    options: dict[str, Any],
    before_loading: Callable[[], None] = lambda: None,
) -> Any:
    """`before_loading` is called if transformers is about to be used."""
    if task is not None and task not in TASKS:
        raise OptionError(f"task is {task!r}", fix=f"use {' or '.join(map(repr, TASKS))}")
    if not isinstance(path, str | os.PathLike):
        fix = "give a name or a path, or use tilecast.accelerate for a model that is loaded"
        raise ModelError(f"cannot make a pipeline of a {type(path).__name__}", fix=fix)
    name = os.fspath(path)
    if Path(name).suffix == ".tcast" or (os.path.isfile(name) and not names_gguf(name)):
        return _from_file(name, task, options)
    checkpoint, onnx_file = Checkpoint.taken_from(name, options), options.pop("onnx_file", None)
    chosen = options_from({"check": "error"} | options)
    check_device(chosen)

    def export() -> Any:
        from tilecast.hub.export.onnx_repository import OnnxExport, usual_onnx_file

        with loading(checkpoint, needs_torch=False):
            if file := onnx_file or usual_onnx_file(checkpoint):
                return OnnxExport(checkpoint, file, task, chosen)
        require_extra("torch", "torch", "transformers")
        before_loading()
        from tilecast.hub.export.torch_checkpoint import TorchExport  # torch is an extra

        return TorchExport(checkpoint, task, chosen)

    start = WarmStart(checkpoint, task, onnx_file, chosen.check, chosen.fallback)
    module = start.module() or _exported(export, checkpoint, start, chosen.check)
    if "precision" not in options and (checkpoint.is_gguf or module.weights.sources.grids()):
        chosen = replace(chosen, precision=KEEPS_LEVELS)
    made = pipeline_of(module.with_options(chosen))
    made._add_forward = lambda: export().add_forward(module)
    return made


def _from_file(path: str, task: str | None, options: dict[str, Any]) -> Any:
    options_from(options)  # to name a keyword that is unknown
    module = read_module(path, is_mapped=True)
    if module.pipeline is None:
        fix = "open it with tilecast.load, or make one with `tilecast compile NAME`"
        raise FileError("the file holds a model without a tokenizer or processor", at=path, fix=fix)
    chosen = replace(module.options, **options)
    check_device(chosen)
    with blaming(path):
        made = pipeline_of(module.with_options(chosen))
    if task not in (None, made.task):
        raise OptionError(f"the file holds a pipeline for {made.task}, and not for {task}", at=path)
    return made


def _exported(
    export: Callable[[], Any], checkpoint: Checkpoint, start: WarmStart, check: str
) -> Module:
    """One that may have given a warning is not kept, since the next start would give none."""
    began = time.time_ns()
    loaded = export()
    module = loaded.module()
    if loaded.task == "embedding" and MODULES in checkpoint.assumed_absent:
        warnings.warn(
            f"the hub is out of reach, and its cache does not say whether {checkpoint.name!r} has "
            f"a {MODULES}, so each vector is the mean over its tokens; "
            "start once with the network, or give a folder",
            stacklevel=4,
        )
    elif check != "warn":
        start.keep(module, loaded.folders(), began)
    return start.module() or module
