"""Tells which models are for this front end, without importing `onnx`."""

import sys

from tilecast.errors import FileError, OptionError
from tilecast.extras import require_extra
from tilecast.frontends.onnx.opened import OnnxModel, path_of
from tilecast.frontends.onnx.remembering import Translated, recalled
from tilecast.runtime.file_types import ONNX, type_of
from tilecast.runtime.module import ImportedModel


def is_onnx(model: object) -> bool:
    """A file with its suffix or its first bytes, or a `ModelProto`."""
    if isinstance(model, OnnxModel):
        return True
    if path := path_of(model):
        return path.suffix.lower() in ONNX.suffixes or type_of(path) is ONNX
    return "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto)


def import_onnx(
    model: object, inputs: object, function: str | None, weights: object
) -> ImportedModel:
    def translate() -> Translated:
        opened = open_onnx(model, function)
        from tilecast.frontends.onnx.model import translate_model

        return translate_model(opened, inputs, weights)

    path, is_plain = path_of(model), function is None and weights is None
    kept = recalled(path, inputs, translate) if path and is_plain else None
    imported = kept or translate().opened()
    if imported is None:
        raise FileError("the file changed while it was being read", at=path)
    return imported


def open_onnx(model: object, function: str | None = None) -> OnnxModel:
    if function is not None:
        raise OptionError("an ONNX model has one entry point", fix="leave function out")
    require_extra("onnx", "onnx")
    from tilecast.frontends.onnx.reading import read_model

    return read_model(model)
