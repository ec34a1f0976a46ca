"""Tensors on the command line: in files, as in `NAME=@x.npy`, or spelled out as IREE does."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tilecast.cli.spelling import is_type, parse_tensor, path_in
from tilecast.errors import FileError, InputError, ResourceError, first_line
from tilecast.ir.dtypes import ALL, BF16, F32, Array, DType, mlir_name
from tilecast.ir.graph import TensorType
from tilecast.runtime.file_types import NPY, refuse_other_types
from tilecast.runtime.files import bytes_of, replacing

_SCALAR = re.compile(r"[-+]?([\d.]+(e[-+]?\d+)?|inf|nan)|true|false", re.IGNORECASE)
_LONGEST_QUOTE = 60


def names_for(given: Sequence[tuple[str, str]], names: Iterable[str], kind: str) -> list[str]:
    """Of pairs of a name and a text, those with no name take the `names` left, in order."""
    named = [name for name, _ in given if name]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{kind} {twice[0]!r} is given twice")
    left = (name for name in names if name not in named)
    chosen = [name or next(left, "") for name, _ in given]
    if "" in chosen:
        text = _quoted(given[chosen.index("")][1])
        fix = f"there are {', '.join(names)}" if names else f"write NAME={text}"
        raise InputError(f"no {kind} is left for {text.removeprefix('@')}", fix=fix)
    return chosen


def read_inputs(texts: Sequence[str], types: Mapping[str, TensorType]) -> dict[str, Array]:
    parts = [(*_split_name(it), array) for it in texts for array in tensors_in(it, "--input")]
    names = names_for([(name, text) for name, text, _ in parts], types, "input")
    inputs = {}
    for name, (_, text, array) in zip(names, parts, strict=True):
        dtype = types[name].dtype if name in types else F32
        inputs[name] = scalar_in(text, dtype, "--input") if array is None else array
    return inputs


def tensors_in(text: str, flag: str) -> list[Array | None]:
    """A .npy file may hold several. None stands for a bare number, whose type is not known yet."""
    _, value = _split_name(text)
    if value.startswith("@") and value != "@":
        return list(_read(path_in(value)))
    return [None if _SCALAR.fullmatch(value) else _parsed(value, f"{flag}={_quoted(text)}")]


def scalar_in(text: str, dtype: DType, flag: str) -> Array:
    return _parsed(f"{mlir_name(dtype)}={text}", f"{flag}={_quoted(text)}")


def write_array(path: Path, array: Array, append: bool = False) -> None:
    """A .bin file gets the bare elements. The .npy format has no bfloat16, so that is widened."""

    def write(file: IO[bytes]) -> None:
        if path.suffix == ".bin":
            file.write(bytes_of(array))
        else:
            np.save(file, array.astype(F32) if array.dtype == BF16 else array, allow_pickle=False)

    try:
        if append:
            with path.open("ab") as file:
                write(file)
        else:
            with replacing(path.resolve()) as draft, draft.open("wb") as file:
                write(file)
    except OSError as error:
        raise FileError(f"cannot write the file: {error.strerror}", at=path) from None


def _split_name(text: str) -> tuple[str, str]:
    """An empty name takes the next by position."""
    name, equals, rest = text.partition("=")
    is_named = equals and "@" not in name and not is_type(name) and not name[:1].isdigit()
    return (name, rest) if is_named else ("", text)


def _parsed(text: str, place: str) -> Array:
    try:
        return parse_tensor(text)
    except (InputError, ResourceError) as error:
        raise type(error)(error.problem, at=place, fix=error.fix) from None


def _quoted(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def _read(path: Path) -> Iterator[Array]:
    try:
        first = np.lib.format.open_memmap(path, "r")
        arrays: list[Array] = [first]
        with path.open("rb") as file:
            file.seek(first.offset + first.nbytes)
            while file.peek(1):
                arrays.append(np.lib.format.read_array(file))
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}", at=path) from None
    except Exception as error:  # the header is a Python literal, and fails in as many ways
        fix = "write it with `numpy.save`"
        refuse_other_types(path, "a .npy file", NPY, fix=fix)
        problem = f"this is not a .npy file of numbers ({first_line(error)})"
        raise FileError(problem, at=path, fix=fix) from None
    return (_in_native_type(array, path) for array in arrays)


def _in_native_type(array: Array, path: Path) -> Array:
    if array.dtype == "V2":  # how NumPy saves bfloat16
        return array.view(BF16)
    if (dtype := array.dtype.newbyteorder("=")) not in ALL:
        fix = "save bools, integers or floats"
        raise FileError(f"the array has elements of {array.dtype}", at=path, fix=fix)
    return array.astype(dtype, copy=False)
