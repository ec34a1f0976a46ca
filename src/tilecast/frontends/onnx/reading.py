"""Opens a model, and refuses one that is damaged, foreign or too new."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from tilecast.errors import FileError, UnsupportedError
from tilecast.frontends.onnx.opened import OnnxModel, path_of
from tilecast.frontends.onnx.tensors import TensorReader, open_file
from tilecast.runtime.file_types import ONNX, refuse_other_types
from tilecast.runtime.files import OpenFile
from tilecast.runtime.memory import require_memory

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_LARGEST_FILE = 2**31 - 1  # in bytes, as for any protocol buffer


def read_model(source: object) -> OnnxModel:
    """From a path, a `ModelProto` or its bytes. Only a path can have external data."""
    if isinstance(source, OnnxModel):
        return source
    path = path_of(source)
    name, file = str(path or "the ONNX model"), _open(path) if path else None
    proto: Any = memoryview(file.mapped(file.opened.st_size)) if file else source
    if not isinstance(proto, onnx.ModelProto):
        try:
            proto = onnx.ModelProto.FromString(proto)
        except DecodeError:
            problem = "this is not an ONNX model, or it is cut short or nested too deep"
            raise FileError(problem, at=name, fix="copy it again, or export it again") from None
    if not proto.graph.output or not proto.opset_import:  # the latter lie at the end of a file
        problem = "this is not a whole ONNX model, since it lacks outputs or an opset"
        raise FileError(problem, at=name, fix="copy it again, or export it again")
    _check_opset(opsets_of(proto.opset_import).get(""), name)
    return OnnxModel(proto, path, TensorReader(file))


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def domain_of(entry: onnx.OperatorSetIdProto | onnx.NodeProto | onnx.FunctionProto) -> str:
    """The standard's own has two spellings, of which this is the empty one."""
    return "" if entry.domain == "ai.onnx" else entry.domain


def _open(path: Path) -> OpenFile:
    if not os.path.isfile(path):
        problem = "this is not a file" if os.path.exists(path) else "there is no such file"
        raise FileError(problem, at=path)
    refuse_other_types(path, ONNX.name, ONNX)
    file = open_file(path)
    if file.opened.st_size > _LARGEST_FILE:
        fix = "save it with its weights as external data"
        raise FileError("an ONNX file cannot be over 2 GiB", at=path, fix=fix)
    require_memory(file.opened.st_size)
    return file


def _check_opset(version: int | None, name: str) -> None:
    newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    if version is None or OLDEST_OPSET <= version <= newest:
        return
    fix = "export it at one of those, or convert it with onnx.version_converter"
    if newest < version <= NEWEST_OPSET:
        fix = "upgrade the onnx package"
    problem = f"the model has opset {version}, and {OLDEST_OPSET} to {newest} can be read"
    raise UnsupportedError(problem, at=name, fix=fix)
