"""Tensors as IREE's tools spell them, such as `2x2xi32=1 2 3 4` and `2x2xf32=@raw.bin`."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tilecast.cli.literals import MOST_AXES, parse_values
from tilecast.errors import FileError, InputError
from tilecast.ir.dtypes import BOOL, BY_MLIR_NAME, FLOATS, Array, DType, mlir_name
from tilecast.runtime.memory import require_memory

_TYPE = re.compile(rf"((?:\d{{1,18}}x){{0,{MOST_AXES}}})({'|'.join(BY_MLIR_NAME)})", re.ASCII)
_EXAMPLES = "write it like 1x384xi32=0, '2x2xf32=1 2 3 4', 2x2xf32=@raw.bin or @x.npy"


def is_type(text: str) -> bool:
    return _TYPE.fullmatch(text.strip()) is not None


def path_in(text: str) -> Path:
    """Of `@PATH` or `+PATH`, where a shell leaves `~` as it is."""
    return Path(os.path.expanduser(text[1:]))


def parse_tensor(text: str) -> Array:
    """One value fills the tensor, and none means zeros."""
    type_, _, contents = text.partition("=")
    if not (found := _TYPE.fullmatch(type_.strip())):
        raise InputError(f"{type_!r} is not a shape and a type", fix=_EXAMPLES)
    shape, dtype = tuple(map(int, found[1].split("x")[:-1])), BY_MLIR_NAME[found[2]]
    count = math.prod(shape)
    require_memory(math.prod(filter(None, shape)) * dtype.itemsize)
    if contents.startswith("@"):
        return _read_raw(path_in(contents), count, dtype).reshape(shape)
    return parse_values(contents, shape, dtype)


def format_tensor(array: Array, most_elements: int) -> str:
    left = most_elements

    def contents(part: Array) -> str:
        nonlocal left
        pieces = []
        for item in part:
            if left <= 0:
                pieces.append("...")
                break
            left -= part.ndim == 1 or part.size == 0
            pieces.append(format_number(item) if part.ndim == 1 else f"[{contents(item)}]")
        return (" " if part.ndim == 1 else "").join(pieces)

    type_ = "x".join([*map(str, array.shape), mlir_name(array.dtype)])
    return f"{type_}={contents(np.atleast_1d(array))}"


def format_number(number: Any) -> str:
    return f"{float(number):g}" if number.dtype in FLOATS else str(int(number))


def _read_raw(path: Path, count: int, dtype: DType) -> Array:
    try:
        if (size := path.stat().st_size) != count * dtype.itemsize or not path.is_file():
            problem = f"the file has {size} bytes, and the tensor {count * dtype.itemsize}"
            raise FileError(problem, at=path, fix="give a .npy file as @x.npy, with no type")
        return np.fromfile(path, np.uint8) != 0 if dtype == BOOL else np.fromfile(path, dtype)
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}", at=path) from None
