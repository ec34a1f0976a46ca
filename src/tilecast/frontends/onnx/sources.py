"""Tells which models are for this front end, without importing `onnx`."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tilecast.errors import OptionError
from tilecast.extras import require_extra
from tilecast.runtime.file_types import ONNX, type_of
from tilecast.runtime.module import ImportedModel

if TYPE_CHECKING:
    import onnx

    from tilecast.frontends.onnx.tensors import TensorReader


@dataclass(frozen=True)
class OnnxModel:
    proto: onnx.ModelProto
    path: Path | None
    tensors: TensorReader

    @property
    def name(self) -> str:
        return str(self.path or "the ONNX model")


def is_onnx(model: object) -> bool:
    """A file with its suffix or its first bytes, or a `ModelProto`."""
    if isinstance(model, str | os.PathLike):
        path = Path(os.fsdecode(model))
        return path.suffix.lower() in ONNX.suffixes or type_of(path) is ONNX
    is_proto = "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto)
    return is_proto or isinstance(model, OnnxModel)


def import_onnx(
    model: object, inputs: object, function: str | None, weights: object
) -> ImportedModel:
    opened = open_onnx(model, function)
    from tilecast.frontends.onnx.model import import_model

    return import_model(opened, inputs, weights)


def open_onnx(model: object, function: str | None = None) -> OnnxModel:
    if function is not None:
        raise OptionError("an ONNX model has one entry point", fix="leave function out")
    require_extra("onnx", "onnx")
    from tilecast.frontends.onnx.reading import read_model

    return read_model(model)
