"""`tc.Tensor`: one buffer, or one for each device of a mesh."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tilecast.eager import memory
from tilecast.eager.buffers import NO_ARRAY, Buffer, recorder
from tilecast.eager.devices import Spread, on_mesh
from tilecast.eager.host import as_array, compose, download, exporter, torch_view, upload
from tilecast.eager.layouts import ROW_MAJOR, TILE, checked_layout, in_whole_tiles
from tilecast.eager.placement import (
    PARTIAL,
    MeshState,
    Placement,
    Shard,
    checked_mesh,
    checked_shard,
    require_no_shard,
)
from tilecast.errors import InputError, ShapeError
from tilecast.frontends.builder.formats import BLOCK_BITS, Kind, checked_dtype
from tilecast.frontends.builder.operands import VOCABULARY, GraphWeight, OpCall, Operand
from tilecast.frontends.builder.templates import filled, taken_apart
from tilecast.ir.dtypes import Array
from tilecast.runtime.mesh import Mesh

_DLPACK_CPU = (1, 0)


class Tensor(Operand):
    """Make one with `tc.tensor`. The ops of `tc.ops`, and Python's operators, run on it at once."""

    __slots__ = ("_buffers", "_layout", "_mesh", "_placement")

    _buffers: list[Buffer]  # one for each local device; replicas share theirs
    _layout: str
    _mesh: Mesh | None
    _placement: Placement | None  # None on no mesh, and for a per-device tensor

    def __init__(self, *_: object, **__: object) -> None:
        raise InputError("`tc.Tensor` is only the type", fix="make a tensor with `tc.tensor`")

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the whole, or for a per-device tensor that of the first shard."""
        shape: Any = self._placement.shape if self._placement else self._buffers[0].kind.shape
        return shape

    @property
    def padded_shape(self) -> tuple[int, ...]:
        """In the tile layout, the last two axes are whole tiles of 32 x 32."""
        return in_whole_tiles(self.shape) if self.layout == TILE else self.shape

    @property
    def dtype(self) -> str:
        return self._buffers[0].kind.dtype

    @property
    def layout(self) -> str:
        return self._layout

    @property
    def device(self) -> str:
        return self._buffers[0].device

    @property
    def mesh(self) -> Mesh | None:
        return self._mesh

    @property
    def shard(self) -> Shard | None:
        """For each axis of the mesh, the axis that it splits, None, or "partial" for a sum."""
        return self._placement.shard if self._placement else None

    @property
    def shards(self) -> tuple[Tensor, ...]:
        """What each device of this process holds, in the same storage."""
        return tuple(tensor_of([buffer], self.layout) for buffer in self._buffers)

    @property
    def nbytes(self) -> int:
        """What this process stores. Replicas count once."""
        return sum(buffer.array.nbytes for buffer in set(self._buffers))

    @property
    def address(self) -> int:
        """Where the first shard is stored. No write changes it."""
        buffer = self._buffers[0]
        is_allocated = buffer.array is not NO_ARRAY
        return memory.location_of(buffer.array if is_allocated else buffer.data())

    @staticmethod
    def from_shards(shards: Sequence[Tensor], mesh: Mesh) -> Tensor:
        """A per-device tensor in the storage of one plain tensor for each of the local devices."""
        count = len(checked_mesh(mesh).local_devices)
        given = shards if isinstance(shards, Sequence) else ()
        are_plain = all(isinstance(it, Tensor) and it.mesh is None for it in given)
        if not are_plain or len(given) != count or len({(it.dtype, it.device) for it in given}) > 1:
            fix = f"pass {count} tensors of one dtype and device that are on no mesh"
            raise InputError(f"these are not the shards of a tensor on {mesh}", fix=fix)
        return tensor_of([shard._buffers[0] for shard in shards], shards[0].layout, mesh)

    def per_device(self) -> Tensor:
        """The same storage as unrelated tensors, one on each device: any op runs on each alone."""
        return tensor_of(self._buffers, self.layout, self._mesh)

    def to(self, dtype: Any = None, layout: str | None = None) -> Tensor:
        """A copy in another type or layout."""
        name = self.dtype if dtype is None else checked_dtype(dtype)
        chosen = self.layout if layout is None else checked_layout(layout, name)
        copy = VOCABULARY["copy"](self, dtype=name)
        return tensor_of(copy._buffers, chosen, copy._mesh, copy._placement)

    def copy_(self, source: Any) -> Tensor:
        """Overwrite this tensor in place, with a tensor or an array of its shape."""
        if not isinstance(source, Tensor):
            array, _ = as_array(source, self.dtype)
            if array.shape != self.shape:
                raise ShapeError(f"cannot copy an array of shape {list(array.shape)} to {self!r}")
            source = tensor(array, device=self.device, mesh=self._mesh, shard=self.shard)
        return VOCABULARY["assign"](self, source)

    def free(self) -> None:
        """Give the storage back now. Any later use is an error, but freeing again is not."""
        for buffer in self._buffers:
            buffer.free()

    def numpy(self, shard: Any = None) -> Array:
        """A copy of the whole, with block formats as float32. On a mesh, every rank must ask.

        `shard` joins the shards along other axes than those that they were split on. Along an axis
        of the mesh for which it has None, the first device speaks for all.
        """
        if self._mesh is None:
            require_no_shard(shard)
            return download(self._buffers[0])
        if shard is not None:
            chosen = checked_shard(shard, self._mesh, len(self.shape))
        elif self.shard is not None and PARTIAL not in self.shard:
            chosen = self.shard
        elif self._mesh.size == 1:
            chosen = (None,) * len(self._mesh.shape)
        else:
            fix = "use `tc.ops.all_reduce` on a partial sum, or say how to join it with `shard=`"
            raise InputError(f"{self!r} has no one value", fix=fix)
        return compose(self._buffers, self._mesh, chosen)

    def torch(self, shard: Any = None) -> Any:
        """As `numpy`, but gives a torch tensor."""
        return torch_view(self.numpy(shard))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise ShapeError(f"{self!r} has no axis, and so no length")
        return self.shape[0]

    def __float__(self) -> float:
        return float(self._item())

    def __int__(self) -> int:
        if not math.isfinite(item := self._item()):
            raise InputError(f"{self!r} holds {item}, which is no integer")
        return int(item)

    def _item(self) -> float:
        if math.prod(self.shape) != 1:
            raise ShapeError(f"{self!r} is not one number", fix="index it, or use `numpy()`")
        return self.numpy().item()

    def __dlpack__(self, **options: Any) -> Any:
        """Shares the storage of a plain tensor. Block formats and tensors on a mesh give a copy."""
        if not self._is_shareable():
            return exporter(self.numpy()).__dlpack__(**options)
        self._buffers[0].is_exposed = True
        return exporter(self._buffers[0].data()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._is_shareable() and self.device != "cpu":
            return exporter(self._buffers[0].data()).__dlpack_device__()
        return _DLPACK_CPU

    def _is_shareable(self) -> bool:
        return self._mesh is None and self.dtype not in BLOCK_BITS and not recorder.get()

    def __repr__(self) -> str:
        place = f", shard={self.shard}" if self._placement else ", per device"
        where = f" on {self._mesh}{place}" if self._mesh else ""
        return f"<Tensor {Kind(self.dtype, self.shape)}{where}>"

    def _sibling(self, weight: GraphWeight) -> Tensor:
        if (place := (self.device, self._mesh)) not in weight.copies:
            weight.copies[place] = tensor(weight.array, device=self.device, mesh=self._mesh)
        return weight.copies[place]

    @classmethod
    def _apply(cls, call: OpCall, operands: Sequence[Tensor]) -> Any:
        first = operands[0]
        for operand in operands:
            if operand._mesh is not first._mesh and operand._mesh != first._mesh:
                problem = f"{first!r} and {operand!r} are not on the same mesh"
                raise InputError(problem, at=call.operation.name, fix="make both with one `mesh=`")
        if first._mesh is not None:
            spreads = [(it._buffers, it._placement) for it in operands]
            return _as_tensors(*on_mesh(call, spreads), operands)
        result = Buffer._apply(call, buffers := [it._buffers[0] for it in operands])
        if type(result) is Buffer and result not in buffers:  # the common case
            return tensor_of([result], first._layout)
        template, results = taken_apart(result)
        return _as_tensors(template, [([it], None) for it in results], operands)


def tensor(
    data: Any,
    dtype: Any = None,
    *,
    device: str = "cpu",
    layout: str | None = None,
    mesh: Mesh | None = None,
    shard: int | Sequence[MeshState] | None = None,
    cache: bool = False,
) -> Tensor:
    """An eager tensor with a copy of `data`: an array of NumPy, torch or DLPack, or nested lists.

    `layout` is "row_major" or "tile", which block formats need and default to. On a mesh, `shard`
    has for each axis of the mesh the axis of the tensor that it splits, or None to replicate; one
    number splits that axis over all devices. With `cache`, the converted shards are kept on disk,
    by their content, and mapped from there.
    """
    array, name = as_array(data, dtype)
    layout = ROW_MAJOR if layout is None else checked_layout(layout, name)
    if mesh is None:
        require_no_shard(shard)
        placement = None
    else:
        axes = checked_shard(shard, checked_mesh(mesh), array.ndim)
        placement = Placement(mesh, axes, array.shape)
    parts = [*map(placement.part, placement.mesh.local_devices)] if placement else [()]
    buffers = upload(array, name, parts, memory.device_name(device, mesh), cache=cache)
    return tensor_of(buffers, layout, mesh, placement)


def tensor_of(
    buffers: list[Buffer], layout: str, mesh: Mesh | None = None, placement: Placement | None = None
) -> Tensor:
    made = object.__new__(Tensor)
    made._buffers, made._mesh, made._placement = buffers, mesh, placement
    made._layout = TILE if buffers[0].kind.dtype in BLOCK_BITS else layout
    return made


def _as_tensors(template: Hashable, results: Sequence[Spread], operands: Sequence[Tensor]) -> Any:
    """An op's result. An operand that comes back stays the same object."""
    first, tensors = operands[0], []
    for buffers, placement in results:
        same = (operand for operand in operands if operand._buffers == buffers)
        tensors.append(next(same, tensor_of(buffers, first.layout, first._mesh, placement)))
    return filled(template, iter(tensors))
