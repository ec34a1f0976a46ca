"""Tensors in files. They have ttnn's names, but are safetensors files with a tensor to a shard."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import save_file

import tilecast as tc
from tilecast.compat.refusals import LOG
from tilecast.compat.ttnn.calls import function, require, stored
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.distributed import TensorToMesh, chosen
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.tensor import Tensor, joined
from tilecast.compat.ttnn.transfers import downloadable, from_torch, layout_for, uploaded
from tilecast.compat.ttnn.types import BLOCK_TYPES, DataType, Layout
from tilecast.errors import Error, FileError
from tilecast.runtime.files import PathLike, open_safetensors, replacing

__all__ = ["as_tensor", "dump_tensor", "load_tensor"]

_KIND = "tilecast ttnn tensor"
_LENGTH_BYTES = 8


@function
def as_tensor(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = Layout.ROW_MAJOR,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    cache_file_name: PathLike | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    mesh_mapper: TensorToMesh | None = None,
) -> Tensor:
    """As in ttnn, a hit ignores `tensor`. A file that was cut for another mesh is no hit."""
    require(memory_config or not device, "a device needs a memory_config")
    layout_for(dtype, layout)
    mapper = chosen(mesh_mapper, TensorToMesh)

    def converted() -> Tensor:
        source = preprocess(tensor) if preprocess else tensor
        require(source is not None, "there is no tensor, and no file for it in the cache")
        return from_torch(source, dtype, layout=layout, mesh_mapper=mapper)

    if cache_file_name is None:
        host = converted()
    else:
        dtype_name, layout_name = (it.name if it else None for it in (dtype, layout))
        path = Path(f"{cache_file_name}_dtype_{dtype_name}_layout_{layout_name}.tensorbin")
        host = _cached(path, _cut_of(mapper), converted)
    storage = joined(host._stored.shards, mapper._mesh) if mapper else host._stored
    return uploaded(storage, host.layout, device, memory_config)


@function
def dump_tensor(file_name: PathLike, tensor: Tensor) -> None:
    _save(Path(file_name), tensor, cut=None)


@function
def load_tensor(file_name: PathLike, *, device: MeshDevice | None = None) -> Tensor:
    host, _ = _load(file_name)
    return uploaded(host._stored, host.layout, device)


def _cut_of(mapper: TensorToMesh | None) -> list[Any]:
    """A whole tensor serves any mesh that replicates it."""
    if mapper is None or mapper._grid.size == 1 or set(mapper._dims) == {None}:
        return []
    return [list(mapper._grid.shape), list(mapper._dims)]


def _cached(path: Path, cut: list[Any], converted: Callable[[], Tensor]) -> Tensor:
    with suppress(FileError):
        found, own_cut = _load(path)
        if own_cut == cut:
            return found
    made = converted()
    whole = made if cut else Tensor._of(made._stored.shards[0], made.layout)
    try:
        if not _is_the_vendors(path):
            _save(path, whole, cut)
    except FileError as error:
        LOG.warning("ttnn.as_tensor: not cached: %s", error)
    return whole


def _is_the_vendors(path: Path) -> bool:
    """Such a file serves the real hardware, and must stay. Its header has a length, but no JSON."""
    with suppress(OSError), path.open("rb") as file:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        return 0 < length < os.fstat(file.fileno()).st_size and file.read(1) != b"{"
    return False


def _save(path: Path, tensor: Tensor, cut: list[Any] | None) -> None:
    storage = downloadable(tensor)
    addresses = [shard.address for shard in storage.shards]
    names = [str(addresses.index(it)) for it in addresses]  # replicas are stored once
    kept_as = DataType.BFLOAT16 if tensor.dtype in BLOCK_TYPES else tensor.dtype  # which is exact
    shards = dict(zip(names, storage.shards, strict=True))
    arrays = {name: it.to(kept_as.value).numpy() for name, it in shards.items()}
    header = {
        "dtype": storage.dtype,
        "layout": tensor.layout.value,
        "mesh": storage.mesh.shape if storage.mesh else 1,
        "shards": names,
        "cut": cut,
    }
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            save_file(arrays, draft, {_KIND: json.dumps(header)})
    except (OSError, SafetensorError) as error:
        raise FileError(f"cannot write the file: {error}", at=path) from None


def _load(path: PathLike) -> tuple[Tensor, list[Any] | None]:
    file = open_safetensors(path, _KIND)
    try:
        header = json.loads(file.metadata[_KIND])
        dtype = DataType(header["dtype"]).value
        shards = {name: stored(it.read(), dtype) for name, it in file.tensors.items()}
        storage = joined([shards[name] for name in header["shards"]], tc.Mesh(header["mesh"]))
        return Tensor._of(storage, Layout(header["layout"])), header["cut"]
    except (Error, KeyError, TypeError, ValueError):
        raise FileError(f"this is not a {_KIND} file, or it is damaged", at=path) from None
