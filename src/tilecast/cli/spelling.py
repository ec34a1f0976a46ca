"""Tensors as IREE's tools spell them, such as `2x2xi32=1 2 3 4` and `2x2xf32=@raw.bin`."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tilecast.errors import FileError, InputError
from tilecast.ir.dtypes import BOOL, BY_MLIR_NAME, FLOATS, Array, DType, Number, extremes, mlir_name
from tilecast.runtime.memory import require_memory

_TYPE = re.compile(rf"((?:\d{{1,18}}x){{0,64}})({'|'.join(BY_MLIR_NAME)})", re.ASCII)
_ELEMENT = re.compile(r"[^\s,\[\]]+")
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
    numbers = [_number(it, dtype) for it in _ELEMENT.findall(contents)] or [0]
    if len(numbers) not in (1, count):
        raise InputError(f"{type_} takes {count} values or one, and has {len(numbers)}")
    with np.errstate(over="ignore"):
        array = np.array(numbers, dtype)
    return np.full(shape, array[0]) if len(numbers) == 1 else array.reshape(shape)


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


def _number(text: str, dtype: DType) -> Number:
    try:
        if dtype == BOOL and text in ("true", "false"):
            return text == "true"
        number = float(text) if dtype in FLOATS else int(text)
    except ValueError:
        raise InputError(f"{text!r} is not a value of {mlir_name(dtype)}") from None
    low, high = extremes(dtype)
    if number < low or number > high:
        raise InputError(f"{text} does not fit {mlir_name(dtype)}")
    return number


def _read_raw(path: Path, count: int, dtype: DType) -> Array:
    try:
        if (size := path.stat().st_size) != count * dtype.itemsize or not path.is_file():
            problem = f"the file has {size} bytes, and the tensor {count * dtype.itemsize}"
            raise FileError(problem, at=path, fix="give a .npy file as @x.npy, with no type")
        return np.fromfile(path, np.uint8) != 0 if dtype == BOOL else np.fromfile(path, dtype)
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}", at=path) from None
