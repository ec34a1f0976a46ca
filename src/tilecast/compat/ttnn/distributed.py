"""Mappers, which cut a tensor into one shard for each device, and composers, which join those."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import tilecast as tc
from tilecast.compat.formulas import axis_of
from tilecast.compat.ttnn.calls import function, public_class, require, require_kind, stored
from tilecast.compat.ttnn.device import MeshDevice, devices_within, require_open
from tilecast.compat.ttnn.tensor import Tensor, joined, require_tensor
from tilecast.compat.ttnn.types import reexporting
from tilecast.runtime.mesh import coordinates_of

__all__ = ["ConcatMesh2dToTensor", "ConcatMeshToTensor", "MeshComposerConfig", "MeshMapperConfig"]
__all__ += ["MeshToTensor", "PlacementReplicate", "PlacementShard", "ReplicateTensorToMesh"]
__all__ += ["ShardTensor2dMesh", "ShardTensorToMesh", "TensorToMesh", "aggregate_as_tensor"]
__all__ += ["combine_device_tensors", "concat_mesh_to_tensor_composer", "create_mesh_composer"]
__all__ += ["CppMeshToTensor", "create_mesh_mapper", "distribute", "get_device_tensors"]
__all__ += ["CppTensorToMesh", "replicate_tensor_to_mesh_mapper", "shard_tensor_to_mesh_mapper"]
__getattr__ = reexporting("ttnn.distributed")


@public_class
@dataclass(frozen=True)
class PlacementReplicate:
    dim = None


@public_class
@dataclass(frozen=True)
class PlacementShard:
    dim: int


@public_class
@dataclass(frozen=True)
class MeshMapperConfig:
    placements: Sequence[PlacementReplicate | PlacementShard]
    mesh_shape_override: Sequence[int] | None = None


@public_class
@dataclass(frozen=True)
class MeshComposerConfig:
    dims: Sequence[int]
    mesh_shape_override: Sequence[int] | None = None


@dataclass(frozen=True)
class _Arrangement:
    """The devices of `mesh` seen as `grid`, and the tensor's dim for each axis of that."""

    _mesh: tc.Mesh
    _grid: tc.Mesh
    _dims: tuple[int | None, ...]

    def __post_init__(self) -> None:
        fits = len(self._dims) == len(self._grid.shape)
        require(fits, f"the dims {list(self._dims)} are not one for each axis of {self._grid}")


class TensorToMesh(_Arrangement):
    def _shards(self, whole: Any, dtype: str) -> tc.Tensor:
        """Replicas share their storage."""
        require(self._grid.size == self._mesh.size, f"{self._grid} does not fill {self._mesh}")
        parts = [self._part(whole, device) for device in range(self._grid.size)]
        made = {
            part: stored(whole[(*(slice(it.start, it.stop) for it in part), ...)], dtype)
            for part in set(parts)
        }
        return joined([made[part] for part in parts], self._mesh)

    def _part(self, whole: Any, device: int) -> tuple[range, ...]:
        """Chunks are as long as the first, so they may run out, which only a line allows."""
        spans = [*map(range, whole.shape)]
        places = zip(self._dims, self._grid.shape, coordinates_of(self._grid, device), strict=True)
        for dim, count, at in places:
            if dim is not None:
                axis = axis_of(whole, dim)
                length = -(-len(spans[axis]) // count)
                spans[axis] = spans[axis][at * length : (at + 1) * length]
                is_filled = spans[axis] or not length or len(self._dims) == 1
                require(is_filled, f"dim {dim} of {list(whole.shape)} has no {count} chunks")
        return tuple(spans)


class MeshToTensor(_Arrangement):
    def _whole(self, storage: tc.Tensor) -> Any:
        """As a torch tensor. A smaller grid takes the devices in the mesh's first corner."""
        if storage.mesh is None:
            return storage.torch()
        shards = [*storage.shards]
        if self._grid.size != len(shards):
            shards = [shards[it] for it in devices_within(storage.mesh, self._grid.shape)]
        return tc.Tensor.from_shards(shards, self._grid).torch(self._dims)


def _arranged(kind: Any, device: MeshDevice, shape: Any, dims: Sequence[int | None]) -> Any:
    """With no shape, one dim is for all the devices in a line, and two are for the mesh's axes."""
    mesh = require_open(device)._mesh
    default = mesh.size if len(dims) == 1 else mesh.shape
    return kind(mesh, tc.Mesh(default if shape is None else shape), tuple(dims))


@function
def create_mesh_mapper(device: MeshDevice, config: MeshMapperConfig) -> TensorToMesh:
    dims = [it.dim for it in require_kind(config, MeshMapperConfig).placements]
    return _arranged(TensorToMesh, device, config.mesh_shape_override, dims)


@function
def create_mesh_composer(device: MeshDevice, config: MeshComposerConfig) -> MeshToTensor:
    dims = require_kind(config, MeshComposerConfig).dims
    return _arranged(MeshToTensor, device, config.mesh_shape_override, dims)


@function
def ReplicateTensorToMesh(device: MeshDevice) -> TensorToMesh:
    return _arranged(TensorToMesh, device, None, [None])


@function
def ShardTensorToMesh(device: MeshDevice, dim: int) -> TensorToMesh:
    return _arranged(TensorToMesh, device, None, [dim])


@function
def ShardTensor2dMesh(device: MeshDevice, mesh_shape: Any, dims: Sequence[Any]) -> TensorToMesh:
    return _arranged(TensorToMesh, device, mesh_shape, dims)


@function
def ConcatMeshToTensor(device: MeshDevice, dim: int) -> MeshToTensor:
    return _arranged(MeshToTensor, device, None, [dim])


@function
def ConcatMesh2dToTensor(device: MeshDevice, mesh_shape: Any, dims: Sequence[int]) -> MeshToTensor:
    return _arranged(MeshToTensor, device, mesh_shape, dims)


CppTensorToMesh, CppMeshToTensor = TensorToMesh, MeshToTensor
replicate_tensor_to_mesh_mapper = ReplicateTensorToMesh
shard_tensor_to_mesh_mapper = ShardTensorToMesh
concat_mesh_to_tensor_composer = ConcatMeshToTensor

_defaults: ContextVar[tuple[_Arrangement, ...]] = ContextVar("defaults", default=())


@contextmanager
def distribute(default: TensorToMesh | MeshToTensor) -> Iterator[None]:
    require(isinstance(default, _Arrangement), f"{default!r} is no mapper or composer")
    token = _defaults.set((default, *_defaults.get()))
    try:
        yield
    finally:
        _defaults.reset(token)


def chosen(given: object, kind: type[_Arrangement]) -> Any:
    """The mapper or composer for a call, if there is one."""
    if given is not None:
        return require_kind(given, kind)
    return next((it for it in _defaults.get() if isinstance(it, kind)), None)


@function
def get_device_tensors(x: Tensor) -> list[Tensor]:
    """Devices that were left without a chunk have no part."""
    storage = require_tensor(x)._stored
    shape = None if x.shape == storage.shape else x.shape
    held = [shard for shard in storage.shards if 0 not in shard.shape] or storage.shards
    parts = [Tensor._of(it, x.layout, x.device(), x.memory_config(), shape) for it in held]
    is_shared = x._is_read_only or storage.nbytes < sum(it.nbytes for it in held)
    for part in parts:
        part._is_read_only = is_shared
    return parts


@function
def combine_device_tensors(tensors: Sequence[Tensor]) -> Tensor:
    first = require_tensor(tensors[0] if tensors else None)
    device, count = first.device(), len(tensors)
    mesh = device._mesh if device else tc.Mesh((1, count))
    require(count == mesh.size, f"{count} tensors are not one for each device of {device}")
    shards = [
        it._read().to() if it._is_read_only else it._read() for it in map(require_tensor, tensors)
    ]
    return Tensor._of(joined(shards, mesh), first.layout, device, first.memory_config())


aggregate_as_tensor = combine_device_tensors
