"""Tensors on the command line: `--input NAME=@x.npy` and `--output NAME=@y.npy`."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilecast.errors import FileError, InputError, first_line
from tilecast.ir.dtypes import BF16, F32, Array
from tilecast.runtime.files import replacing


@dataclass(frozen=True)
class Reference:
    name: str  # empty to take the next by position
    path: Path


def reference(text: str) -> Reference:
    name, at, path = text.partition("@")
    if not (at and path and (name == "" or name.endswith("="))):
        raise argparse.ArgumentTypeError(f"{text!r} is neither NAME=@FILE.npy nor @FILE.npy")
    return Reference(name.removesuffix("="), Path(path).expanduser())


def add_inputs(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        type=reference,
        metavar="NAME=@X.npy",
        help=f"{purpose}; may be repeated",
    )


def by_name(references: Sequence[Reference], names: Iterable[str], kind: str) -> dict[str, Path]:
    """Those with no name take the `names` that are left, in order."""
    named = [it.name for it in references if it.name]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{kind} {twice[0]!r} is given twice")
    left = (name for name in names if name not in named)
    paths = {}
    for it in references:
        if not (name := it.name or next(left, "")):
            raise InputError(f"no {kind} is left for {it.path}", fix=f"write NAME=@{it.path}")
        paths[name] = it.path
    return paths


def read_inputs(references: Sequence[Reference], names: Iterable[str]) -> dict[str, Array]:
    return {name: _read(path) for name, path in by_name(references, names, "input").items()}


def write_array(path: Path, array: Array) -> None:
    """The format has no bfloat16, so that is widened."""
    try:
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise FileError("this is not a file", at=path, fix="give the name of a file")
        with replacing(target) as draft, draft.open("wb") as file:
            np.save(file, array.astype(F32) if array.dtype == BF16 else array, allow_pickle=False)
    except OSError as error:
        raise FileError(f"cannot write the file: {error.strerror}", at=path) from None


def _read(path: Path) -> Array:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}", at=path) from None
    except Exception as error:  # the header is a Python literal, and fails in as many ways
        problem = f"this is not a .npy file of numbers ({first_line(error)})"
        raise FileError(problem, at=path, fix="write it with `numpy.save`") from None
    return array.view(BF16) if array.dtype == "V2" else array  # how NumPy saves bfloat16
