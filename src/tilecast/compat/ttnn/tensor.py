"""`ttnn.Tensor`: a handle on an eager tensor, with the place that the hardware would give it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import tilecast as tc
from tilecast import ops
from tilecast.compat import ttnn
from tilecast.compat.refusals import Misuse, refuse, refusing
from tilecast.compat.ttnn.calls import function, public_class, require, require_kind, stored
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.memory import DRAM_MEMORY_CONFIG, BufferType, MemoryConfig
from tilecast.compat.ttnn.types import (
    BLOCK_TYPES,
    DataType,
    Layout,
    Shape,
    StorageType,
    in_whole_tiles,
    require_dtype,
)

__all__ = ["Tensor", "TensorSpec"]

_API: Any = ttnn  # the methods spell functions that are built on this class


@public_class
@dataclass(frozen=True, init=False)
class TensorSpec:
    shape: Shape
    dtype: DataType
    layout: Layout
    memory_config: MemoryConfig

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DataType,
        layout: Layout,
        buffer_type: Any = BufferType.DRAM,
        *,
        memory_config: MemoryConfig | None = None,
    ) -> None:
        vars(self).update(
            shape=Shape(shape),
            dtype=require_dtype(dtype),
            layout=layout,
            memory_config=memory_config or MemoryConfig(buffer_type=buffer_type),
        )


class Tensor:
    """On several devices it is a per-device tensor, and on one a plain one."""

    __getattr__ = refusing("ttnn.Tensor")
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to us

    _storage: tc.Tensor | None  # shared by views, and given back with the last of them
    _shape: Shape
    _dtype: DataType
    _layout: Layout
    _device: MeshDevice | None
    _memory_config: MemoryConfig
    _capture: object  # the one during which it was made
    _is_read_only = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Of a torch tensor or an array, or else of a flat list and a shape."""
        is_listed = isinstance(args[0] if args else kwargs.get("data"), list)
        make = function(_of_list if is_listed else _of_array, at="ttnn.Tensor")
        vars(self).update(vars(make(*args, **kwargs)))

    @staticmethod
    def _of(
        storage: tc.Tensor,
        layout: Layout,
        device: MeshDevice | None = None,
        memory_config: MemoryConfig | None = None,
        shape: Sequence[int] | None = None,
    ) -> Tensor:
        """With another shape than that of its storage, it is a view."""
        require_kind(layout, Layout)
        memory_config = require_kind(memory_config or DRAM_MEMORY_CONFIG, MemoryConfig)
        self = object.__new__(Tensor)
        self._storage, self._shape = storage, Shape(storage.shape if shape is None else shape)
        self._dtype = DataType(storage.dtype)
        self._layout = Layout.TILE if self._dtype in BLOCK_TYPES else layout
        self._device, self._memory_config = device, memory_config
        self._capture = device and device._capture
        return self

    @property
    def _stored(self) -> tc.Tensor:
        if self._storage is None:
            raise Misuse(f"{summary(self)} is used after it was deallocated")
        return self._storage

    def _read(self) -> tc.Tensor:
        """A view is reshaped each time, so that it sees every write to its storage."""
        storage = self._stored
        return storage if self._shape == storage.shape else ops.reshape(storage, self._shape)

    def _write(self, values: tc.Tensor) -> Tensor:
        """Overwrite the elements where they are, so that traces and views see it."""
        storage = self._stored
        if self.shape != values.shape:
            raise Misuse(f"cannot write {list(values.shape)} to {summary(self)}")
        if values is not storage:
            self._require_writable()
            is_view = self.shape != storage.shape
            storage.copy_(ops.reshape(values, storage.shape) if is_view else values)
        return self

    def _require_writable(self) -> None:
        problem = "one device's part of a replicated tensor cannot be written"
        require(not self._is_read_only, problem, "write the whole, or a clone of the part")

    def _view(self, shape: Sequence[int] | None = None) -> Tensor:
        shape = self.shape if shape is None else shape
        view = Tensor._of(self._stored, self.layout, self._device, self._memory_config, shape)
        view._is_read_only = self._is_read_only
        return view

    def deallocate(self, force: bool = False) -> None:
        capture = self._device._capture if self._device else None
        if capture and capture is not self._capture and self._storage is not None:
            capture.released.append(self._storage)
        self._storage = None

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def padded_shape(self) -> Shape:
        return in_whole_tiles(self.shape) if self.layout is Layout.TILE else self.shape

    @property
    def dtype(self) -> DataType:
        return self._dtype

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.shape, self.dtype, self.layout, memory_config=self._memory_config)

    def get_dtype(self) -> DataType:
        return self.dtype

    def get_layout(self) -> Layout:
        return self.layout

    def device(self) -> MeshDevice | None:
        return self._device

    def memory_config(self) -> MemoryConfig:
        config = self._memory_config
        return replace(config, shard_spec=copy(config.shard_spec)) if config.shard_spec else config

    def storage_type(self) -> StorageType:
        return StorageType.DEVICE if self._device else StorageType.HOST

    def is_sharded(self) -> bool:
        return self._memory_config.is_sharded()

    def is_allocated(self) -> bool:
        return self._storage is not None

    def buffer_address(self) -> int:
        return self._stored.address

    def volume(self) -> int:
        return math.prod(self.padded_shape)

    def logical_volume(self) -> int:
        return math.prod(self.shape)

    def cpu(self, *_: object, **hints: object) -> Tensor:
        return _API.from_device(self, **hints)

    def to(self, target: MeshDevice | Layout, *args: object, **kwargs: object) -> Tensor:
        move = _API.to_layout if isinstance(target, Layout) else _API.to_device
        return move(self, target, *args, **kwargs)

    def to_torch(self, mesh_composer: object = None) -> Any:
        return _API.to_torch(self, mesh_composer=mesh_composer)

    def to_numpy(self, mesh_composer: object = None) -> Any:
        values = self.to_torch(mesh_composer)
        array = (values.float() if values.is_floating_point() else values).numpy()
        return array.view(np.uint32) if self.dtype is DataType.UINT32 else array  # int32 in torch

    def pad_to_tile(self, pad_value: float) -> Tensor:
        """Only the padding changes, which no op here reads."""
        return self._view()

    def unpad_from_tile(self, output_tensor_shape: Sequence[int]) -> Tensor:
        return self[tuple(map(slice, output_tensor_shape))]

    def tolist(self) -> Any:
        return self.to_numpy().tolist()

    to_list = tolist

    def item(self) -> Any:
        require(self.logical_volume() == 1, f"{summary(self)} is not one number")
        return self.to_numpy().item()

    def reshape(self, *shape: Any) -> Tensor:
        is_listed = len(shape) == 1 and isinstance(shape[0], Sequence)
        return _API.reshape(self, shape[0] if is_listed else shape)

    def __getitem__(self, key: object) -> Tensor:
        return _API.movement.indexed(self, key)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[at] for at in range(self.shape[0]))

    def __matmul__(self, other: Tensor) -> Tensor:
        return _API.matmul(self, other)

    def __neg__(self) -> Tensor:
        return _API.neg(self)

    def __repr__(self) -> str:
        """With the values of each shard, where they can be read."""
        try:
            arrays = [shard.numpy() for shard in self._read().shards]
        except tc.Error:  # deallocated, or waiting for a trace
            return summary(self)
        texts = (np.array2string(array, separator=", ", prefix="ttnn.Tensor(") for array in arrays)
        return "\n".join(f"ttnn.Tensor({text}, {_traits(self)})" for text in texts)


def _of_array(
    tensor: Any,
    dtype: DataType | None = None,
    device: MeshDevice | None = None,
    layout: Layout | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    require(tensor is not None, "there is no tensor")
    return _API.from_torch(tensor, dtype, layout=layout, device=device, memory_config=memory_config)


def _of_list(
    data: list[float],
    shape: Sequence[int],
    dtype: DataType,
    layout: Layout = Layout.ROW_MAJOR,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    if layout is Layout.TILE:  # ttnn's releases disagree on the order of the elements
        refuse("a ttnn.Tensor in tiles from a list", "make it row-major, and use `ttnn.to_layout`")
    return _of_array(np.reshape(data, Shape(shape)), dtype, device, layout, memory_config)


def summary(x: Tensor) -> str:
    return f"ttnn.Tensor({_traits(x)})"


def _traits(x: Tensor) -> str:
    return f"shape={x.shape}, dtype={x.dtype}, layout={x.layout}"


def require_tensor(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        kind = f"{type(x).__module__}.{type(x).__name__}"
        raise Misuse(f"{kind} is no ttnn.Tensor", fix="use `ttnn.from_torch`")
    return x


def joined(shards: Sequence[tc.Tensor], mesh: tc.Mesh) -> tc.Tensor:
    """The storage for one plain tensor on each device. A lone one is replicated."""
    if mesh.size == len(shards) == 1:
        return shards[0]
    return tc.Tensor.from_shards([*shards] * (mesh.size if len(shards) == 1 else 1), mesh)


def constant(values: Sequence[Any], beside: Tensor) -> Tensor:
    """Integers as an operand for an op on `beside`. Unlike a write, a trace can hold it."""
    storage, mesh = stored(list(values), "int32"), require_tensor(beside)._stored.mesh
    return Tensor._of(
        joined([storage], mesh) if mesh else storage, Layout.ROW_MAJOR, beside.device()
    )
