"""Has MLIR read a module: text, bytecode, or a versioned portable artifact."""

import codecs
import mmap
import os
import re
import stat
import subprocess
import sys
from functools import cache
from typing import BinaryIO

import jaxlib
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from tilecast.errors import Error, FileError, UnsupportedError
from tilecast.frontends.stablehlo.nesting import check_nesting
from tilecast.runtime.cache import CacheEntry
from tilecast.runtime.file_types import BYTECODE
from tilecast.runtime.files import PathLike, identity_of
from tilecast.runtime.system import crash_of

_PRODUCER = re.compile(rb"StableHLO_v(\d+\.\d+\.\d+)")
_QUANTISED = re.compile(r"\bquant\b")
_HEADER_BYTES, _CHUNK = 64, 1 << 24
_LONGEST_COMPLAINT = 300  # MLIR may quote an op with all of its constants
_TRIAL = f"import sys, {__name__} as reading; reading.parse(sys.argv[1])"
_UPGRADE = "upgrade jaxlib, or export for an older version"


def read_module(path: PathLike) -> ir.Module:
    if "\0" in os.fspath(path):
        raise FileError("the path holds a NUL character", at=repr(os.fspath(path)))
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise FileError("this is not a file", at=path)
        with open(path, "rb") as file:
            header = file.read(_HEADER_BYTES)
            _check_header(header, path)
            if header.startswith(BYTECODE):
                _check_in_child(path, os.fstat(file.fileno()), "the MLIR bytecode is damaged")
            else:
                _check_text(file, path)
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}", at=path) from None
    try:
        return parse(path)
    except (ir.MLIRError, ValueError, RuntimeError) as error:
        raise _refusal(error, path, header.startswith(BYTECODE)) from None


def parse(path: PathLike) -> ir.Module:
    context = make_ir_context()
    with open(path, "rb") as file:
        marked_text = file.read() if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8 else None
    if marked_text is not None:
        module = ir.Module.parse(marked_text, context)
    else:  # MLIR maps the file, so that it never passes through Python
        module = ir.Module.parseFile(os.fspath(path), context)
    if any(it.operation.name.startswith("vhlo.") for it in module.body.operations):
        current = stablehlo.get_current_version()
        run_passes(module, f"vhlo-to-version{{target={current}}},vhlo-legalize-to-stablehlo")
    return module


def run_passes(module: ir.Module, pipeline: str) -> None:
    _register_passes()
    manager = passmanager.PassManager.parse(f"builtin.module({pipeline})", module.context)
    manager.run(module.operation)


@cache
def _register_passes() -> None:
    stablehlo.register_stablehlo_passes()


def _check_header(header: bytes, path: PathLike) -> None:
    if not header:
        raise FileError("the file is empty", at=path)
    if header.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FileError("the text is in UTF-16", at=path, fix="save it as UTF-8")
    if header.startswith(BYTECODE) and (producer := _PRODUCER.search(header)):
        theirs, ours = producer[1].decode(), stablehlo.get_current_version()
        if [*map(int, theirs.split("."))] > [*map(int, ours.split("."))]:
            problem = f"the file is for StableHLO {theirs}, which is newer than jaxlib's {ours}"
            raise FileError(problem, at=path, fix=_UPGRADE)


def _check_in_child(path: PathLike, status: os.stat_result, problem: str) -> None:
    """MLIR's reader can crash on a damaged file, so a process that we can lose reads it first."""
    survived = CacheEntry.of("checks", jaxlib.__version__, identity_of(status))
    if survived.read() is not None:
        return
    trial = subprocess.run(
        [sys.executable, "-P", "-c", _TRIAL, path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
    )
    if reason := crash_of(trial.returncode):
        raise FileError(f"{problem} (reading it ends in: {reason})", at=path)
    survived.write(b"")


def _check_text(file: BinaryIO, path: PathLike) -> None:
    """For what would end the process: MLIR's parser recurses, and its errors must be UTF-8."""
    try:
        with open(path, encoding="utf-8") as decoded:
            while decoded.read(_CHUNK):
                pass
    except UnicodeDecodeError:
        raise FileError("this is neither MLIR bytecode nor text in UTF-8", at=path) from None
    text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)  # closed when it is dropped
    if not check_nesting(text, path):
        _check_in_child(path, os.fstat(file.fileno()), "the text nests too deep")


def _refusal(error: Exception, path: PathLike, is_bytecode: bool) -> Error:
    first = next(iter(getattr(error, "error_diagnostics", ())), None)
    complaint = (first.message if first else str(error)).partition("\n")[0][:_LONGEST_COMPLAINT]
    if _QUANTISED.search(complaint):  # jaxlib has no reader for these types
        fix = "export the model in floats, and compile it with `precision`"
        return UnsupportedError("quantised types are not supported", at=path, fix=fix)
    if is_bytecode and "newer than" in complaint:
        return FileError(complaint, at=path, fix=_UPGRADE)
    if is_bytecode:
        return FileError(f"the MLIR bytecode is damaged or cut short ({complaint})", at=path)
    line = re.search(r":(\d+):\d+\)$", str(first.location)) if first else None
    return FileError(
        f"this is not valid StableHLO ({complaint})", at=f"{path}:{line[1]}" if line else path
    )
