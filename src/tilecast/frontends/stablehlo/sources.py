"""Tells which models are for this front end, without importing JAX."""

import os
import sys
from typing import Any

from tilecast.errors import OptionError
from tilecast.extras import require_extra
from tilecast.runtime.model import ImportedModel

BYTECODE = b"ML\xefR"  # how a file of MLIR bytecode starts


def is_stablehlo(model: Any) -> bool:
    """A path, an export, or a plain function in a process that uses JAX."""
    if isinstance(model, str | os.PathLike):
        return True
    is_module = "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)
    is_ours = type(model).__module__.startswith("tilecast.")
    if is_module or is_ours or isinstance(model, type) or "jax" not in sys.modules:
        return False
    return callable(model) or isinstance(model, sys.modules["jax"].export.Exported)


def import_stablehlo(model: Any, inputs: Any, function: str | None, weights: Any) -> ImportedModel:
    require_extra("jax", "jax", "jaxlib")
    from tilecast.frontends.stablehlo.files import import_file
    from tilecast.frontends.stablehlo.functions import import_function

    if isinstance(model, str | os.PathLike):
        return import_file(model, function, weights)
    if function is not None:
        raise OptionError("function picks the entry point of a file", fix="leave it out")
    return import_function(model, inputs, weights)
