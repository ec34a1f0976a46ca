"""Users' arrays into buffers, and back."""

import importlib
from collections.abc import Sequence
from functools import cache as once
from typing import Any

import numpy as np

from tilecast.eager import memory
from tilecast.eager.buffers import Buffer, recorder, unrecorded
from tilecast.eager.placement import Shard
from tilecast.errors import InputError, ShapeError, first_line
from tilecast.extras import require_extra
from tilecast.frontends.builder.formats import BLOCK_BITS, Kind, checked_dtype, require_storable
from tilecast.frontends.builder.operands import VOCABULARY
from tilecast.ir.dtypes import ALL, BF16, F32, F64, Array
from tilecast.runtime.cache import CacheEntry
from tilecast.runtime.files import bytes_of
from tilecast.runtime.mesh import Mesh, exchange
from tilecast.runtime.tensors import is_tensor, to_numpy, to_torch
from tilecast.runtime.weights.sources import digest_of


def as_array(data: Any, dtype: Any = None) -> tuple[Array, str]:
    """The data, which may not be a copy, and the name of the type that it is to be stored in.

    Python's floats default to float32.
    """
    try:
        if is_tensor(data):
            array = to_numpy(data, "data")
        elif hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
            array = np.from_dlpack(data)
        else:
            array = np.asarray(data)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{type(data).__name__} is no array: {first_line(error)}") from None
    if array.dtype.newbyteorder("=") not in ALL:
        problem = f"cannot make a tensor of {type(data).__name__} with elements of {array.dtype}"
        raise InputError(problem, fix="pass an array of bools, integers or floats")
    require_storable(array.shape)
    if dtype is not None:
        return array, checked_dtype(dtype)
    if (own := str(getattr(data, "dtype", ""))) in BLOCK_BITS:  # an eager tensor
        return array, own
    if array.dtype == F64 and type(data) in (float, list, tuple):
        with np.errstate(over="ignore"):
            array = array.astype(F32)
    return array, array.dtype.name


def torch_view(array: Array) -> Any:
    """`to_torch` for a user who may not have imported torch, or installed it."""
    require_extra("torch", "torch")
    importlib.import_module("torch")
    return to_torch(array)


def exporter(array: Array) -> Any:
    """The array as an object that speaks DLPack. NumPy does not for bfloat16."""
    return array if isinstance(array, np.ndarray) and array.dtype != BF16 else torch_view(array)


def upload(
    array: Array, dtype: str, parts: Sequence[Any], device: str, *, cache: bool
) -> list[Buffer]:
    """A buffer for each part of the array, given as slices. Equal parts share one."""
    digest = once(lambda: digest_of(array))

    def converted(part: Array) -> Buffer:
        buffer = Buffer(Kind(part.dtype.name, part.shape), memory.duplicate(part, device), device)
        with unrecorded():
            return buffer if buffer.kind.dtype == dtype else VOCABULARY["copy"](buffer, dtype=dtype)

    def cached(part: Array, where: str) -> Buffer:
        entry = CacheEntry.of("weights", digest(), array.dtype, array.shape, where, dtype)
        if (block := entry.read()) is None:
            entry.write(bytes_of((buffer := converted(part)).array))
            if (block := entry.read()) is None:
                return buffer
        kind = Kind(dtype, part.shape)
        stored: Any = kind.stored
        mapped: Array = np.ndarray(stored.shape, stored.dtype, np.asarray(block))
        return Buffer(kind, mapped if device == "cpu" else memory.duplicate(mapped, device), device)

    distinct = {repr(part): array[(*part, ...)] for part in parts}
    buffers = {at: cached(it, at) if cache else converted(it) for at, it in distinct.items()}
    return [buffers[repr(part)] for part in parts]


def download(buffer: Buffer) -> Array:
    if recorder.get():
        fix = "read it before the trace begins, or after it has run"
        raise InputError("a tensor cannot be read while a trace records", fix=fix)
    if buffer.kind.dtype in BLOCK_BITS:
        buffer = VOCABULARY["copy"](buffer, dtype="float32")
    return memory.to_host(buffer.data())


def compose(buffers: Sequence[Buffer], mesh: Mesh, shard: Shard) -> Array:
    """The shards of every device, joined along the given axis for each axis of the mesh."""
    fetch: Any = once(download)
    held: Sequence[Any] = buffers
    if mesh._ranks:
        ((_, held),) = exchange(mesh, {mesh._ranks.own: download(buffers[0])}, None).items()
        fetch = np.asarray

    def joined(shards: Sequence[Any], mesh_axis: int) -> Array:
        if mesh_axis == len(mesh.shape):
            return fetch(shards[0])
        axis: Any = shard[mesh_axis]
        length = len(shards) // mesh.shape[mesh_axis]
        starts = range(0, length if axis is None else len(shards), length)
        parts = [joined(shards[at : at + length], mesh_axis + 1) for at in starts]
        try:
            return parts[0] if axis is None else np.concatenate(parts, axis)
        except ValueError:
            shapes = ", ".join(str(list(part.shape)) for part in parts)
            raise ShapeError(f"cannot join shards of shapes {shapes} along axis {axis}") from None

    return joined(held, 0)
