"""`tc.Tensor`: one buffer, or one for each device of a mesh."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilecast.eager import memory
from tilecast.eager.buffers import NO_ARRAY, Buffer, recorder
from tilecast.eager.devices import on_each_device, written_by
from tilecast.eager.host import as_array, as_torch, compose, download, upload
from tilecast.eager.placement import (
    PARTIAL,
    Placement,
    Shard,
    State,
    checked_shard,
    placements_after,
    require_shapes,
)
from tilecast.errors import InputError, OptionError, ShapeError
from tilecast.frontends.builder.formats import BLOCK_BITS, Kind, checked_dtype
from tilecast.frontends.builder.operands import VOCABULARY, Call, Operand, Weight
from tilecast.frontends.builder.templates import filled, template_of
from tilecast.ir.dtypes import BF16, Array
from tilecast.runtime.mesh import Mesh

TILE = 32
_LAYOUTS = ("row_major", "tile")
_DLPACK_CPU = (1, 0)


class Tensor(Operand):
    """Make one with `tc.tensor`. The ops of `tc.ops`, and Python's operators, run on it at once."""

    __slots__ = ("_buffers", "_layout", "_mesh", "_placement")

    def __init__(
        self,
        buffers: list[Buffer],
        layout: str,
        mesh: Mesh | None = None,
        placement: Placement | None = None,
    ) -> None:
        """There is a buffer for each local device, and replicas share theirs."""
        self._buffers, self._layout, self._mesh, self._placement = buffers, layout, mesh, placement

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the whole, or for a per-device tensor that of the first shard."""
        shape: Any = self._placement.shape if self._placement else self._buffers[0].kind.shape
        return shape

    @property
    def padded_shape(self) -> tuple[int, ...]:
        """In the tile layout, the last two axes are whole tiles of 32 x 32."""
        if self.layout != "tile":
            return self.shape
        last = (1, 1, *self.shape)[-2:]
        return (*self.shape[:-2], *(-(-size // TILE) * TILE for size in last))

    @property
    def dtype(self) -> str:
        return self._buffers[0].kind.dtype

    @property
    def layout(self) -> str:
        return "tile" if self.dtype in BLOCK_BITS else self._layout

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
        return tuple(Tensor([buffer], self.layout) for buffer in self._buffers)

    @property
    def nbytes(self) -> int:
        """What this process stores. Replicas count once."""
        return sum(buffer.array.nbytes for buffer in set(self._buffers))

    @property
    def address(self) -> int:
        """Where the first shard is stored. No write changes it."""
        buffer = self._buffers[0]
        is_allocated = buffer.array is not NO_ARRAY
        return memory.address_of(buffer.array if is_allocated else buffer.data())

    @staticmethod
    def from_shards(shards: Sequence[Tensor], mesh: Mesh) -> Tensor:
        """A per-device tensor in the storage of one plain tensor for each of the local devices."""
        are_plain = all(isinstance(it, Tensor) and it.mesh is None for it in shards)
        count = len(_checked_mesh(mesh).local_devices)
        if not are_plain or len(shards) != count or len({it.dtype for it in shards}) != 1:
            fix = f"pass {count} tensors of one dtype that are on no mesh"
            raise InputError(f"these are not the shards of a tensor on {mesh}", fix=fix)
        return Tensor([it._buffers[0] for it in shards], shards[0].layout, mesh)

    def per_device(self) -> Tensor:
        """The same storage as unrelated tensors, one on each device: any op runs on each alone."""
        return Tensor(self._buffers, self.layout, self._mesh)

    def to(self, dtype: Any = None, layout: str | None = None) -> Tensor:
        """A copy in another type or layout."""
        name = self.dtype if dtype is None else checked_dtype(dtype)
        chosen = self.layout if layout is None else _checked_layout(layout, name)
        copy = VOCABULARY["copy"](self, dtype=name)
        return Tensor(copy._buffers, chosen, copy._mesh, copy._placement)

    def copy_(self, source: Any) -> Tensor:
        """Overwrite this tensor in place, with a tensor or an array of its shape."""
        if not isinstance(source, Tensor):
            array = as_array(source)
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
            _require_no_shard(shard)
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
        return as_torch(self.numpy(shard))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """Shares the storage of a plain tensor. Block formats and tensors on a mesh give a copy."""
        if not self._is_shareable():
            array = self.numpy()
        else:
            array, self._buffers[0].is_exposed = self._buffers[0].data(), True
        suits_numpy = isinstance(array, np.ndarray) and array.dtype != BF16
        return (array if suits_numpy else as_torch(array)).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._is_shareable() and not isinstance(array := self._buffers[0].data(), np.ndarray):
            return as_torch(array).__dlpack_device__()
        return _DLPACK_CPU

    def _is_shareable(self) -> bool:
        return self._mesh is None and self.dtype not in BLOCK_BITS and not recorder.get()

    def __repr__(self) -> str:
        place = f", shard={self.shard}" if self._placement else ", per device"
        where = f" on {self._mesh}{place}" if self._mesh else ""
        return f"<Tensor {Kind(self.dtype, self.shape)}{where}>"

    def _sibling(self, weight: Weight) -> Tensor:
        if (place := (self.device, self._mesh)) not in weight.copies:
            weight.copies[place] = tensor(weight.array, device=self.device, mesh=self._mesh)
        return weight.copies[place]

    @classmethod
    def _apply(cls, call: Call, operands: Sequence[Tensor]) -> Any:
        first = operands[0]
        for operand in operands:
            if operand._mesh is not first._mesh and operand._mesh != first._mesh:
                problem = f"{first!r} and {operand!r} are not on the same mesh"
                raise InputError(problem, at=call.operation.name, fix="make both with one `mesh=`")
        if first._mesh is None:
            result = Buffer._apply(call, buffers := [it._buffers[0] for it in operands])
            if type(result) is Buffer and result not in buffers:
                return Tensor([result], first.layout)
            return _wrapped([result], operands, None)
        wholes: Any = tuple(it._placement for it in operands)
        kinds = tuple(it._buffers[0].kind for it in operands)
        placements = None
        if None not in wholes:
            placements = placements_after(call, tuple(it.dtype for it in kinds), wholes)
        elif any(wholes[at] and wholes[at].has_replicas for at in written_by(call, kinds)):
            problem = "per-device values cannot be written to a replicated tensor"
            raise InputError(problem, at=call.operation.name, fix="write to its `per_device()`")
        results = on_each_device(call, [it._buffers for it in operands])
        return _wrapped(results, operands, placements, call)


def tensor(
    data: Any,
    dtype: Any = None,
    *,
    device: str = "cpu",
    layout: str | None = None,
    mesh: Mesh | None = None,
    shard: int | Sequence[State] | None = None,
    cache: bool = False,
) -> Tensor:
    """An eager tensor with a copy of `data`: an array of NumPy, torch or DLPack, or nested lists.

    `layout` is "row_major" or "tile", which block formats need and default to. On a mesh, `shard`
    has for each axis of the mesh the axis of the tensor that it splits, or None to replicate; one
    number splits that axis over all devices. With `cache`, the converted shards are kept on disk,
    by their content, and mapped from there.
    """
    array = as_array(data)
    name = checked_dtype(array.dtype if dtype is None else dtype)
    if dtype is None and isinstance(data, Tensor):
        name = data.dtype
    layout = "row_major" if layout is None else _checked_layout(layout, name)
    if mesh is None:
        _require_no_shard(shard)
        return Tensor(upload(array, name, [()], cache, memory.named(device, None)), layout)
    placement = Placement(mesh, checked_shard(shard, _checked_mesh(mesh), array.ndim), array.shape)
    parts = [*map(placement.part, mesh.local_devices)]
    buffers = upload(array, name, parts, cache, memory.named(device, mesh))
    return Tensor(buffers, layout, mesh, placement)


def _wrapped(
    results: list[Any],
    operands: Sequence[Tensor],
    placements: Sequence[Placement] | None,
    call: Call | None = None,
) -> Any:
    """Each device's results as tensors. An operand that comes back stays the same object."""
    found: list[list[Buffer]] = [[] for _ in results]
    template, *_ = map(template_of, results, found)
    first, tensors = operands[0], []
    for at, buffers in enumerate(map(list, zip(*found, strict=True))):
        placement = placements[at] if placements else None
        if placement and call:
            require_shapes(call, placement, [it.kind.shape for it in buffers])
        same = (it for it in operands if it._buffers == buffers)
        tensors.append(next(same, Tensor(buffers, first.layout, first._mesh, placement)))
    return filled(template, iter(tensors))


def _checked_layout(layout: str, dtype: str) -> str:
    allowed = _LAYOUTS[1:] if dtype in BLOCK_BITS else _LAYOUTS
    if layout not in allowed:
        fix = f"use {' or '.join(map(repr, allowed))} for {dtype}"
        raise OptionError(f"layout is {layout!r}", fix=fix)
    return layout


def _checked_mesh(mesh: object) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise OptionError(f"mesh is {mesh!r}", fix="give a `tc.Mesh`")
    return mesh


def _require_no_shard(shard: object) -> None:
    if shard is not None:
        raise OptionError(f"shard is {shard!r}, but there is no mesh", fix="give `mesh=` too")
