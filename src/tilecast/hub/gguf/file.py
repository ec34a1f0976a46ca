"""Reads a GGUF file's metadata, and finds its tensors."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import gguf
import numpy as np

from tilecast.errors import FileError, UnsupportedError, first_line
from tilecast.ir.dtypes import BF16, F16, F32, U8, Array
from tilecast.runtime.file_types import GGUF, refuse_other_types
from tilecast.runtime.files import Extent, OpenFile, identity_of
from tilecast.runtime.system import open_replaceable
from tilecast.runtime.weights.codings import GGUF_BLOCK_TYPES, GgufBlocks
from tilecast.runtime.weights.sources import Source

USE_THE_SOURCE = "use the checkpoint that it was converted from"
_FLOATS = {"F32": F32, "F16": F16, "BF16": BF16}
_MOST_ITEMS = 10_000_000  # of metadata; the largest vocabularies take a quarter of that
_GET_ANOTHER = "copy or download it again"


@dataclass(frozen=True)
class _Tensor:
    block_type: str
    shape: tuple[int, ...]
    start: int
    size: int


@dataclass(frozen=True)
class GgufFile:
    path: str
    identity: tuple[int, ...]
    metadata: dict[str, Any]
    tensors: dict[str, _Tensor]

    def refusal(self, what: str, fix: str = USE_THE_SOURCE) -> UnsupportedError:
        return UnsupportedError(f"{what} is not supported", at=self.path, fix=fix)

    def sources(self) -> dict[str, Source]:
        file = OpenFile(open_replaceable(self.path), self.path)
        if identity_of(file.opened) != self.identity:
            raise FileError("the file changed while it was being read", at=self.path)
        return {name: self._source(file, name, it) for name, it in self.tensors.items()}

    def _source(self, file: OpenFile, name: str, tensor: _Tensor) -> Source:
        if dtype := _FLOATS.get(tensor.block_type):
            extent = Extent(file, tensor.start, tensor.size, dtype, tensor.shape)
            return Source(extent, widened_to=None if dtype == F32 else F32, is_in_checkpoint=True)
        if tensor.block_type not in GGUF_BLOCK_TYPES:
            fix = f"use a file that has only {', '.join([*_FLOATS, *GGUF_BLOCK_TYPES])}"
            raise self.refusal(f"the block type {tensor.block_type}, of {name},", fix)
        coding = GgufBlocks(tensor.block_type, tensor.shape)
        extent = Extent(file, tensor.start, tensor.size, U8, coding.stored_shape)
        return Source(extent, widened_to=F32, is_in_checkpoint=True, coding=coding)


def open_gguf(path: str) -> GgufFile:
    refuse_other_types(path, "a GGUF file", GGUF)
    return _read(path, identity_of(os.stat(path)))


@lru_cache(1)  # a load asks for the config, the weights and the tokenizer in turn
def _read(path: str, identity: tuple[int, ...]) -> GgufFile:
    try:
        reader = _Reader(path)
        metadata = {name: field.contents() for name, field in reader.fields.items()}
    except EOFError:
        raise FileError("the GGUF file is cut short", at=path, fix=_GET_ANOTHER) from None
    except (IndexError, KeyError, OverflowError, RecursionError, ValueError) as error:
        problem = f"this GGUF file is damaged, or of a newer kind ({first_line(error)})"
        raise FileError(problem, at=path, fix=f"{_GET_ANOTHER}, or upgrade gguf") from None
    tensors = {
        it.name: _Tensor(
            it.tensor_type.name, (*it.shape[::-1].tolist(),), it.data_offset, it.n_bytes
        )
        for it in reader.tensors
    }
    file = GgufFile(path, identity, metadata, tensors)
    if metadata.get("split.count", 0) > 1:
        raise file.refusal("a model in several GGUF files", "join them with `llama-gguf-split`")
    return file


class _Reader(gguf.GGUFReader):
    """The package's own reads on past the end of a file, for as long as a damaged count says."""

    _items = 0

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        if self.byte_order != "I":
            raise ValueError("it is big-endian")
        self._items += 1
        if self._items > _MOST_ITEMS:
            raise ValueError(f"it has over {_MOST_ITEMS:,} items of metadata")
        if int(offset) + int(count) * np.dtype(dtype).itemsize > len(self.data):
            raise EOFError
        return np.frombuffer(self.data, dtype, int(count), int(offset))
