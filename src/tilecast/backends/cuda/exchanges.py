"""Collectives between ranks, straight from one GPU's memory to another's."""

from math import prod
from typing import Any

import torch

from tilecast.backends.mesh.exchanges import Exchange
from tilecast.ir.ops.collectives import AllGather


def exchange(op: Exchange, out: torch.Tensor, own: torch.Tensor | None = None) -> None:
    """NCCL queues behind the work so far, and the work after it waits on the GPU, not the host."""
    if not out.numel():
        return
    if isinstance(op.collective, AllGather):
        _gather(op, out, own, op.collective.axis)
        return
    if own is None:
        out.zero_()
    else:
        out.copy_(own)
    with op.ranks.connection(op.group, out.is_cuda) as group:
        torch.distributed.all_reduce(out, group=group)  # sharding sums only float32 and float64


def _gather(op: Exchange, out: torch.Tensor, own: torch.Tensor | None, axis: int) -> None:
    """All send as many bytes as the largest shard has."""
    shapes: Any = op.shapes
    rows = out.new_empty(len(shapes) + 1, max(map(prod, shapes)))
    if own is not None:
        rows[-1, : own.numel()] = own.flatten()
    *received, sent = rows.view(torch.uint8)
    with op.ranks.connection(op.group, out.is_cuda) as group:
        torch.distributed.all_gather(received, sent, group)
    shards = [row[: prod(shape)].view(shape) for row, shape in zip(rows, shapes, strict=False)]
    torch.cat(shards, axis, out=out)
