"""Has MLIR read a module: text, bytecode, or a versioned portable artifact."""

import codecs
import os
import re
import signal
import stat
import subprocess
import sys
from functools import cache
from typing import Any

import jaxlib
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from tilecast.errors import FileError
from tilecast.frontends.stablehlo.sources import BYTECODE
from tilecast.runtime.cache import Entry
from tilecast.runtime.files import PathLike, identity_of

_PRODUCER = re.compile(rb"StableHLO_v(\d+\.\d+\.\d+)")
_HEADER_BYTES, _CHUNK = 64, 1 << 24
_OPENING, _DEEPEST_BRACKETS = b"([{<", 500
_NOT_BRACKETS = bytes(it for it in range(256) if it not in _OPENING + b")]}>")
_LONGEST_COMPLAINT = 300  # MLIR may quote an op with all of its constants
_TRIAL = f"import sys, {__name__} as reading; reading.parse(sys.argv[1])"
_UPGRADE = "upgrade jaxlib, or export for an older version"


def read_module(path: PathLike) -> Any:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise FileError("this is not a file", at=path)
        with open(path, "rb") as file:
            header = file.read(_HEADER_BYTES)
            _check_header(header, path)
            if header.startswith(BYTECODE):
                _check_bytecode(path, os.fstat(file.fileno()))
            else:
                _check_text(path)
            marked = header + file.read() if header.startswith(codecs.BOM_UTF8) else None
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}", at=path) from None
    try:
        return parse(path, marked)
    except (ir.MLIRError, ValueError, RuntimeError) as error:
        raise _refusal(error, path, header.startswith(BYTECODE)) from None


def parse(path: PathLike, marked_text: bytes | None = None) -> Any:
    context = make_ir_context()
    if marked_text:
        module = ir.Module.parse(marked_text.removeprefix(codecs.BOM_UTF8), context)
    else:  # MLIR maps the file, so that it never passes through Python
        module = ir.Module.parseFile(os.fspath(path), context)
    if any(it.operation.name.startswith("vhlo.") for it in module.body.operations):
        current = stablehlo.get_current_version()
        run_passes(module, f"vhlo-to-version{{target={current}}},vhlo-legalize-to-stablehlo")
    return module


def run_passes(module: Any, pipeline: str) -> None:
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


def _check_bytecode(path: PathLike, status: os.stat_result) -> None:
    """MLIR's reader can crash on damaged bytes, so a process that we can lose reads them first."""
    survived = Entry.of("checks", jaxlib.__version__, identity_of(status))
    if survived.read() is not None:
        return
    trial = subprocess.run(
        [sys.executable, "-P", "-c", _TRIAL, path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
    )
    if trial.returncode < 0:
        reason = signal.strsignal(-trial.returncode)
        raise FileError(f"the MLIR bytecode is damaged (reading it ends in: {reason})", at=path)
    survived.write(b"")


def _check_text(path: PathLike) -> None:
    """For what would end the process: MLIR's parser recurses, and its errors must be UTF-8."""
    depth = 0
    try:
        with open(path, encoding="utf-8") as file:
            while chunk := file.read(_CHUNK).encode():
                chunk = chunk.replace(b"->", b"").replace(b"<=", b"")  # as in each sharding
                for bracket in chunk.translate(None, _NOT_BRACKETS):
                    depth = depth + 1 if bracket in _OPENING else max(depth - 1, 0)
                    if depth > _DEEPEST_BRACKETS:
                        raise FileError(f"brackets nest over {_DEEPEST_BRACKETS} deep", at=path)
    except UnicodeDecodeError:
        raise FileError("this is neither MLIR bytecode nor text in UTF-8", at=path) from None


def _refusal(error: Any, path: PathLike, is_bytecode: bool) -> FileError:
    first = next(iter(getattr(error, "error_diagnostics", ())), None)
    complaint = (first.message if first else str(error)).partition("\n")[0][:_LONGEST_COMPLAINT]
    if is_bytecode and "newer than" in complaint:
        return FileError(complaint, at=path, fix=_UPGRADE)
    if is_bytecode:
        return FileError(f"the MLIR bytecode is damaged or cut short ({complaint})", at=path)
    line = re.search(r":(\d+):\d+\)$", str(first.location)) if first else None
    return FileError(
        f"this is not valid StableHLO ({complaint})", at=f"{path}:{line[1]}" if line else path
    )
