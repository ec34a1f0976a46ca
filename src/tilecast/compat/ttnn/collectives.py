"""Ops between devices: those of each column for `cluster_axis=0`, of each row for 1, or all."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import tilecast as tc
from tilecast import ops
from tilecast.compat.formulas import axis_of
from tilecast.compat.refusals import refuse
from tilecast.compat.ttnn import tuning
from tilecast.compat.ttnn.calls import require, stored
from tilecast.compat.ttnn.device import devices_within
from tilecast.compat.ttnn.operation import op_with
from tilecast.compat.ttnn.tensor import Tensor, joined, require_tensor
from tilecast.compat.ttnn.types import Layout
from tilecast.runtime.mesh import group_of

__all__ = ["all_broadcast", "all_gather", "all_reduce", "broadcast", "mesh_partition"]
__all__ += ["point_to_point", "reduce_scatter"]

_collective = op_with(fused=False)


@_collective
def all_gather(x: tc.Tensor, dim: int, cluster_axis: int | None = None) -> tc.Tensor:
    return _among_devices(ops.all_gather, x, axis_of(x, dim), cluster_axis)


@_collective
def all_reduce(x: tc.Tensor, cluster_axis: int | None = None, *, math_op: Any = None) -> tc.Tensor:
    _require_sum(math_op)
    return _among_devices(ops.all_reduce, x, cluster_axis)


@_collective
def reduce_scatter(
    x: tc.Tensor, dim: int, cluster_axis: int | None = None, *, math_op: Any = None
) -> tc.Tensor:
    _require_sum(math_op)
    return _among_devices(ops.reduce_scatter, x, _even_axis(x, dim, cluster_axis), cluster_axis)


@_collective
def mesh_partition(x: tc.Tensor, dim: int, cluster_axis: int | None = None) -> tc.Tensor:
    return _among_devices(ops.partition, x, _even_axis(x, dim, cluster_axis), cluster_axis)


@_collective
def all_broadcast(x: tc.Tensor, cluster_axis: int | None = None) -> list[tc.Tensor]:
    """The shard of each member of a group, on all of them."""
    shards = _among_devices(ops.all_gather, x[None], 0, cluster_axis)
    return [shards[member] for member in range(shards.shape[0])]


@_collective
def broadcast(
    x: tc.Tensor, sender_coord: Sequence[int], cluster_axis: int | None = None
) -> tc.Tensor:
    """Devices outside the sender's group keep their own shard."""
    sender = _device_at(x, sender_coord)
    return _sent(x, sender, group_of(x.mesh, sender, cluster_axis) if x.mesh else [0])


def point_to_point(*args: Any, output_tensor: Tensor | None = None, **options: Any) -> Tensor:
    """The other devices keep what `output_tensor` holds, or else their own shard."""
    return _point_to_point(*args, others=output_tensor, output_tensor=output_tensor, **options)


@_collective
def _point_to_point(
    x: tc.Tensor, sender_coord: Sequence[int], receiver_coord: Sequence[int], *, others: Any
) -> tc.Tensor:
    return _sent(x, _device_at(x, sender_coord), [_device_at(x, receiver_coord)], others)


def _sent(
    x: tc.Tensor, sender: int, receivers: Collection[int], others: tc.Tensor | None = None
) -> tc.Tensor:
    mesh = x.mesh or tc.Mesh(1)
    flags = joined([stored(device in receivers) for device in range(mesh.size)], mesh)
    shard = _among_devices(ops.all_gather, x[None], 0, None)[sender]
    return ops.where(flags, shard, x if others is None else others)


def places_in_groups(x: Tensor, cluster_axis: int | None = None) -> Tensor:
    """An operand for an op on x, which tells each device its place in its group."""
    mesh = require_tensor(x)._stored.mesh or tc.Mesh((1, 1))
    places = [group_of(mesh, device, cluster_axis).index(device) for device in range(mesh.size)]
    storage = joined([stored([place], "int32") for place in places], mesh)
    return Tensor._of(storage, Layout.ROW_MAJOR, x.device())


def _device_at(x: tc.Tensor, coordinates: Sequence[int]) -> int:
    return devices_within(x.mesh or tc.Mesh((1, 1)), [1] * len(coordinates), coordinates)[0]


def _among_devices(collective: Callable[..., tc.Tensor], x: tc.Tensor, *axes: Any) -> tc.Tensor:
    return collective(x, *axes) if x.mesh else x.to()


def _even_axis(x: tc.Tensor, dim: int, cluster_axis: int | None) -> int:
    axis, count = axis_of(x, dim), len(group_of(x.mesh, 0, cluster_axis)) if x.mesh else 1
    is_even = x.shape[axis] % count == 0
    require(is_even, f"dim {dim} of {list(x.shape)} does not divide over {count} devices")
    return axis


def _require_sum(math_op: object) -> None:
    if math_op not in (None, tuning.NAMES["ReduceType"].Sum):
        refuse(f"a ttnn collective with math_op={math_op!r}")
