"""Between torch, the host and the devices."""

from typing import Any

import tilecast as tc
from tilecast.compat.refusals import Misuse
from tilecast.compat.ttnn.calls import function, require, require_kind, stored
from tilecast.compat.ttnn.device import MeshDevice, require_no_capture, require_open
from tilecast.compat.ttnn.distributed import MeshToTensor, TensorToMesh, chosen
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.tensor import Tensor, joined, require_tensor, summary
from tilecast.compat.ttnn.types import BLOCK_TYPES, DataType, Layout, require_dtype
from tilecast.runtime.tensors import dtype_name, is_tensor

__all__ = ["copy_host_to_device_tensor", "from_device", "from_torch", "to_device", "to_torch"]
__all__ += ["copy_device_to_host_tensor"]

# What stands in for the types that ttnn lacks.
_NEAREST = {"float64": "float32", "float16": "bfloat16", "int64": "uint32", "int16": "uint16"}
_NEAREST |= {"uint64": "uint32", "bool": "uint8"}
_READ_AS_INT32 = (DataType.UINT32, DataType.UINT16)  # torch can do little with its own


@function
def from_torch(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    mesh_mapper: TensorToMesh | None = None,
) -> Tensor | None:
    if tensor is None:
        return None
    require(is_tensor(tensor), f"{type(tensor).__name__} is no torch tensor")
    require(device or not memory_config, "a memory_config needs a device")
    layout = layout_for(dtype, layout)
    own = dtype_name(tensor.dtype)
    name = dtype.value if dtype else _NEAREST.get(own, own)
    mapper = chosen(mesh_mapper, TensorToMesh)
    storage = mapper._shards(tensor, name) if mapper else stored(tensor, name)
    return uploaded(storage, layout, device, memory_config)


@function
def to_torch(
    x: Tensor,
    dtype: Any = None,
    *,
    torch_rank: int | None = None,
    mesh_composer: MeshToTensor | None = None,
) -> Any:
    values, composer = downloadable(x), chosen(mesh_composer, MeshToTensor)
    if composer is None and values.mesh:
        fix = "pass a `mesh_composer`, or one of `ttnn.get_device_tensors`"
        raise Misuse(f"{summary(x)} has a shard on each of {values.mesh.size} devices", fix=fix)
    whole = composer._whole(values) if composer else values.torch()
    while torch_rank is not None and whole.ndim > torch_rank:
        require(whole.shape[:1] == (1,), f"cannot squeeze {list(whole.shape)} to rank {torch_rank}")
        whole = whole[0]
    if dtype is not None:
        return whole.to(dtype)
    return whole.int() if x.dtype in _READ_AS_INT32 else whole


@function
def to_device(x: Tensor, device: MeshDevice, memory_config: MemoryConfig | None = None) -> Tensor:
    """A tensor that is already there stays as it is."""
    if require_tensor(x).device() is require_open(device):
        return x._view()
    return uploaded(downloadable(x).to(), x.layout, device, memory_config)


@function
def from_device(x: Tensor, blocking: bool = True) -> Tensor:
    return Tensor._of(downloadable(x).to(), x.layout)


@function
def copy_host_to_device_tensor(
    host_tensor: Tensor, device_tensor: Tensor, cq_id: object = None
) -> None:
    _require_device_and_host(device_tensor, host_tensor)
    device = device_tensor.device()
    device_tensor._write(uploaded(host_tensor._read(), host_tensor.layout, device)._stored)


@function
def copy_device_to_host_tensor(
    device_tensor: Tensor, host_tensor: Tensor, blocking: bool = True, cq_id: object = None
) -> None:
    _require_device_and_host(device_tensor, host_tensor)
    host_tensor._write(downloadable(device_tensor))


def _require_device_and_host(device_tensor: Tensor, host_tensor: Tensor) -> None:
    require(require_tensor(device_tensor).device(), "device_tensor is on the host")
    require(not require_tensor(host_tensor).device(), "host_tensor is on a device")


def layout_for(dtype: DataType | None, layout: Layout | None) -> Layout:
    require_dtype(dtype or DataType.BFLOAT16)
    fits = dtype not in BLOCK_TYPES or layout is Layout.TILE
    require(fits, f"{dtype} exists only in tiles", "pass layout=ttnn.TILE_LAYOUT")
    return require_kind(layout or Layout.ROW_MAJOR, Layout)


def placed(
    storage: tc.Tensor,
    layout: Layout,
    device: MeshDevice | None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """A tensor in this storage. A plain one is replicated over the device's mesh."""
    if device is None:
        return Tensor._of(storage, layout)
    shards, mesh = storage.shards, require_open(device)._mesh
    require(len(shards) in (1, mesh.size), f"{len(shards)} shards do not fit {device}")
    return Tensor._of(joined(shards, mesh), layout, device, memory_config)


def uploaded(
    storage: tc.Tensor,
    layout: Layout,
    device: MeshDevice | None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    if device is not None:
        require_no_capture(require_open(device))
    return placed(storage, layout, device, memory_config)


def downloadable(x: Tensor) -> tc.Tensor:
    if device := require_tensor(x).device():
        require_no_capture(device)
    return x._read()
