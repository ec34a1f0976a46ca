"""Ops between devices: those of each column for `cluster_axis=0`, of each row for 1, or all."""

from collections.abc import Callable
from typing import Any

import tilecast as tc
from tilecast import ops
from tilecast.compat.formulas import axis_of
from tilecast.compat.refusals import refuse
from tilecast.compat.ttnn import tuning
from tilecast.compat.ttnn.calls import require
from tilecast.compat.ttnn.operation import op_with
from tilecast.runtime.mesh import group_of

__all__ = ["all_gather", "all_reduce", "mesh_partition", "reduce_scatter"]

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
