"""Tells which models are for this front end, without importing JAX."""

import os
import sys
from dataclasses import replace

from tilecast.errors import FileError, OptionError
from tilecast.extras import require_extra
from tilecast.runtime.file_types import EMPTY, NPY, STABLEHLO, WEB_PAGE, refuse_other_types
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.weights.overlaps import unshared


def is_stablehlo(model: object) -> bool:
    """A path, an export, or a plain function in a process that uses JAX."""
    if isinstance(model, str | os.PathLike):
        return True
    is_module = "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)
    is_ours = type(model).__module__.startswith("tilecast.")
    if is_module or is_ours or isinstance(model, type) or "jax" not in sys.modules:
        return False
    return callable(model) or isinstance(model, sys.modules["jax"].export.Exported)


def import_stablehlo(
    model: object, inputs: object, function: str | None, weights: object, check: str
) -> ImportedModel:
    if isinstance(model, str | os.PathLike):
        _refuse_other_names(os.fspath(model))
    require_extra("jax", "jax", "jaxlib")
    from tilecast.frontends.stablehlo.files import import_file
    from tilecast.frontends.stablehlo.functions import import_function

    if isinstance(model, str | os.PathLike):
        imported = import_file(model, function, weights)
    elif function is None:
        imported = import_function(model, inputs, weights, check)
    else:
        raise OptionError("function picks the entry point of a file", fix="leave it out")
    return replace(imported, weights=unshared(imported.weights))


def _refuse_other_names(path: str) -> None:
    """These are easy slips, and installing JAX would not mend them."""
    if path.endswith(".tcast"):
        raise FileError("this is a saved program", at=path, fix="open it with tc.load")
    if not os.path.isfile(path):
        fix = "give a StableHLO or ONNX file, or use tc.from_pretrained for a Hugging Face model"
        problem = "this is not a file" if os.path.exists(path) else "there is no such file"
        raise FileError(problem, at=path, fix=fix)
    left_to_the_reader = STABLEHLO, EMPTY, NPY, WEB_PAGE
    refuse_other_types(path, "a StableHLO file", *left_to_the_reader)
