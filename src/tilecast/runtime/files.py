"""Files that are written whole or not at all, and files that hold tensors."""

import json
import mmap
import os
import secrets
import stat
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from safetensors import SafetensorError, safe_open

from tilecast.errors import FileError, first_line
from tilecast.ir import dtypes
from tilecast.ir.dtypes import U8, Array, DType
from tilecast.runtime.file_types import refuse_other_types
from tilecast.runtime.memory import require_memory
from tilecast.runtime.system import open_replaceable, read_at, replace_file

PathLike: TypeAlias = str | os.PathLike[str]

_LENGTH_BYTES = 8  # a safetensors file starts with the length of its header
_WORTH_RELEASING = 1 << 18  # bytes
_TYPE_CODES = ("BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32")
_DTYPES: dict[str, DType] = {code: getattr(dtypes, code) for code in (*_TYPE_CODES, "F64")}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty file, which takes the place of `path` if the block succeeds."""
    draft = path.with_name(f".tilecast-{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(exist_ok=False)
        yield draft
        replace_file(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


def bytes_of(array: Array) -> memoryview:
    """The elements in row-major order, copied only if they are not stored so."""
    array = np.asarray(array)  # It may be a stand-in for a tensor on a GPU.
    if not array.flags.c_contiguous:
        require_memory(array.nbytes)
    return np.ascontiguousarray(array).reshape(-1).view(U8).data


def identity_of(status: os.stat_result) -> tuple[int, ...]:
    """What stays the same for as long as a file is neither replaced nor written to."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class OpenFile:
    """A file that stays reachable if it is replaced, and is mapped only while it is being read."""

    def __init__(self, handle: IO[bytes], name: str) -> None:
        """Closes `handle`, which Python would warn of if it were still open at exit."""
        with handle:
            self.descriptor, self.name = os.dup(handle.fileno()), name
        self.opened = os.fstat(self.descriptor)
        self._mapping: weakref.ref[mmap.mmap] | None = None
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    @property
    def was_written_to(self) -> bool:
        return os.fstat(self.descriptor).st_mtime_ns != self.opened.st_mtime_ns

    def mapped(self, least_size: int) -> mmap.mmap:
        """Readers share one mapping, since each mapping holds a descriptor."""
        if os.fstat(self.descriptor).st_size < least_size:  # reading would kill the process
            raise FileError("the file was cut short while in use", at=self.name)
        mapping = self._mapping() if self._mapping else None
        if mapping is None or len(mapping) < least_size:
            mapping = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)
            self._mapping = weakref.ref(mapping)
        return mapping


def reopened(identities: Mapping[str, Sequence[int]]) -> dict[str, OpenFile] | None:
    """The file at each path. None if any is gone, or has another identity by now."""
    try:
        files = {path: OpenFile(open_replaceable(path), path) for path in identities}
    except OSError:
        return None
    are_same = all(identity_of(file.opened) == (*identities[path],) for path, file in files.items())
    return files if are_same else None


@dataclass(frozen=True)
class Extent:
    """Where a tensor lies in a file."""

    file: OpenFile
    start: int
    size: int
    dtype: DType
    shape: tuple[int, ...]

    def read(self) -> Array:
        """A read-only view, whose pages leave the process with it."""
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        mapping = self.file.mapped(self.start + self.size)
        array: Array = np.ndarray(self.shape, self.dtype, mapping, self.start)
        if self.size >= _WORTH_RELEASING:
            weakref.finalize(array, self._release, mapping).atexit = False
        return array

    def _release(self, mapping: mmap.mmap) -> None:
        """Or reading a checkpoint from end to end would leave all of it resident."""
        first = self.start - self.start % mmap.PAGESIZE
        with suppress(AttributeError, OSError):
            mapping.madvise(mmap.MADV_DONTNEED, first, self.start + self.size - first)


@dataclass(frozen=True)
class Safetensors:
    file: OpenFile
    metadata: dict[str, str]
    tensors: dict[str, Extent]


def open_safetensors(path: PathLike, kind: str = "safetensors") -> Safetensors:
    """Reads no data. The library checks the layout, but can only give copies of the tensors."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"the path is {type(path).__name__}", fix=f"give the name of a {kind} file")
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise FileError("this is not a file", at=path)
        file = OpenFile(open_replaceable(path), str(path))
        with safe_open(path, "numpy"):
            length = int.from_bytes(read_at(file.descriptor, _LENGTH_BYTES, 0), "little")
            header = json.loads(read_at(file.descriptor, length, _LENGTH_BYTES))
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror or error}", at=path) from None
    except (SafetensorError, ValueError) as error:
        refuse_other_types(path, f"a {kind} file")
        problem = f"this is not a {kind} file, or it is damaged ({first_line(error)})"
        raise FileError(problem, at=path) from None

    metadata, tensors = header.pop("__metadata__", None) or {}, {}
    for name, entry in header.items():
        if (dtype := _DTYPES.get(entry["dtype"])) is None:
            raise FileError(f"{name!r} has the unsupported type {entry['dtype']}", at=path)
        begin, end = entry["data_offsets"]
        start = _LENGTH_BYTES + length + begin
        tensors[name] = Extent(file, start, end - begin, dtype, tuple(entry["shape"]))
    return Safetensors(file, metadata, tensors)
