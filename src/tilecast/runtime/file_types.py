"""Tells what a file is by its first bytes, so that one of another type is not called damaged."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tilecast.errors import FileError

_HEADER_BYTES = 512
_USE_THE_SOURCE = "compile the PyTorch, Hugging Face or JAX model that it was made from"


@dataclass(frozen=True)
class FileType:
    name: str
    signature: bytes  # a pattern for the start of the file
    fix: str
    suffixes: tuple[str, ...] = ()  # for a file with no known signature


def _unsupported(name: str, signature: bytes, *suffixes: str) -> FileType:
    return FileType(name, signature, f"that is not supported yet, so {_USE_THE_SOURCE}", suffixes)


_NO_SIGNATURE = rb"(?!)"
BYTECODE = b"ML\xefR"  # how a file of MLIR bytecode starts
# Safetensors, as a .tcast file also is, start with a length that may resemble any signature.
_SAFETENSORS = rb".{4}\x00{4}\{"

EMPTY = FileType("an empty file", rb"\Z", "copy it again, or save it again")
WEB_PAGE = FileType("a web page", rb"(?i)\s*<(!doctype )?html", "download the raw file")
LFS_POINTER = FileType(
    "a Git LFS pointer", rb"version https://git-lfs", "fetch the file with `git lfs pull`"
)
NPY = FileType("a NumPy array", rb"\x93NUMPY", "pass it as an input")
STABLEHLO = FileType(
    "MLIR",
    BYTECODE + rb"|(\xef\xbb\xbf)?(\s|//[^\n]*\n)*+(module\b|func\.func\b|#loc)",
    "compile it with `tc.compile` or `tilecast compile`",
    (".mlir", ".mlirbc"),
)
ONNX = FileType(
    "an ONNX model",
    # Protocol buffers have no signature, but ONNX's first field is its version, from 3 up.
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
    "compile it with `tc.compile` or `tilecast compile`",
    (".onnx",),
)
GGUF = FileType(
    "a GGUF model", rb"GGUF", "open it with `tc.pipeline` or `tilecast chat`", (".gguf",)
)
_TYPES = (  # the first that matches wins
    NPY,
    STABLEHLO,
    EMPTY,
    LFS_POINTER,
    WEB_PAGE,
    FileType("JSON", rb'\s*\{\s*"', "for a Hugging Face model, give its folder"),
    FileType(
        "a torch.export archive",
        rb"PK\x03\x04.*(/archive_format|/data/(weights|aotinductor)/)",
        "pass `torch.export.load(path).module()` to `tc.compile`",
        (".pt2",),
    ),
    FileType(
        "a pickled checkpoint",
        rb"PK\x03\x04.*/data\.pkl|\x80[\x02-\x05]",
        "unpickling can run code, so load it yourself, and pass the model or its tensors",
        (".pt", ".pth", ".ckpt", ".pkl"),
    ),
    FileType("a NumPy archive", rb"PK\x03\x04.*\x93NUMPY", "read its arrays with `numpy.load`"),
    ONNX,
    _unsupported("an ONNX Runtime model", rb".{4}ORTM", ".ort"),
    GGUF,
    _unsupported("a TensorFlow Lite model", rb".{4}TFL3", ".tflite"),
    _unsupported("a TensorFlow model", _NO_SIGNATURE, ".pb"),
    _unsupported("a Keras or HDF5 file", rb"\x89HDF|PK\x03\x04.*keras_version", ".h5", ".keras"),
    _unsupported("an ExecuTorch program", rb".{4}ET\d\d", ".pte"),
    _unsupported("an OpenVINO model", rb"<\?xml[^>]*>\s*<net\b"),
    _unsupported("a TensorRT engine", _NO_SIGNATURE, ".engine", ".plan", ".trt"),
    _unsupported("a Core ML model", _NO_SIGNATURE, ".mlmodel"),
    FileType("a module that IREE compiled", _NO_SIGNATURE, "give its StableHLO file", (".vmfb",)),
    FileType("a device image for a chip", _NO_SIGNATURE, "run `compile_to_image` here", (".tti",)),
)
# Many of those types are archives, so a name says more than this does.
_ARCHIVE = FileType(
    "an archive", rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar", "unpack it first"
)


def refuse_other_types(
    path: str | os.PathLike[str], wanted: str, *allowed: FileType, fix: str = ""
) -> None:
    """Raise if the file is of a known type that is not allowed. `wanted` says what it should be."""
    if (found := type_of(Path(path))) and found not in allowed:
        raise FileError(
            f"this is {found.name}, not {wanted}", at=path, fix=fix or found.fix
        ) from None


def type_of(path: Path) -> FileType | None:
    if not os.path.isfile(path):  # reading a pipe would wait, and use up its data
        return None
    try:
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError:
        return None

    def starts_with(signature: bytes) -> bool:
        return re.match(signature, header, re.DOTALL) is not None

    if starts_with(_SAFETENSORS):
        return None
    by_signature = (it for it in _TYPES if starts_with(it.signature))
    by_name = (it for it in _TYPES if path.suffix.lower() in it.suffixes)
    fallback = _ARCHIVE if starts_with(_ARCHIVE.signature) else None
    return next(by_signature, None) or next(by_name, fallback)
