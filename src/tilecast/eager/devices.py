"""Runs an op on every device of a mesh, and once for all those that hold the same operands."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from tilecast.eager import memory
from tilecast.eager.buffers import PENDING, Buffer, Sketch
from tilecast.eager.placement import Placement
from tilecast.eager.propagation import placements_after, require_shapes
from tilecast.errors import InputError
from tilecast.frontends.builder.formats import Kind
from tilecast.frontends.builder.operands import VOCABULARY, OpCall
from tilecast.frontends.builder.templates import taken_apart

# A buffer for each local device, and the whole that they make up, if any.
Spread: TypeAlias = tuple[list[Buffer], Placement | None]


def on_mesh(call: OpCall, operands: Sequence[Spread]) -> tuple[Hashable, list[Spread]]:
    """The template of the op's result, and the tensors that fill it."""
    shards = [buffers for buffers, _ in operands]
    wholes: Any = tuple(placement for _, placement in operands)
    kinds = tuple(buffers[0].kind for buffers in shards)
    is_per_device = None in wholes
    if not is_per_device:
        placements = placements_after(call, tuple(kind.dtype for kind in kinds), wholes)
    for at in _written_by(call, kinds):
        if is_per_device and wholes[at] and wholes[at].has_replicas:
            problem = "per-device values cannot be written to a replicated tensor"
            raise InputError(problem, at=call.operation.name, fix="write to its `per_device()`")
        _unshare(shards[at], [*zip(*shards, strict=True)])

    template, results = _on_each_device(call, [*zip(*shards, strict=True)])
    if is_per_device:
        return template, [(buffers, None) for buffers in results]
    for buffers, placement in zip(results, placements, strict=True):
        require_shapes(call, placement, [buffer.kind.shape for buffer in buffers])
    return template, [*zip(results, placements, strict=True)]


def _on_each_device(
    call: OpCall, by_device: Sequence[tuple[Buffer, ...]]
) -> tuple[Hashable, list[list[Buffer]]]:
    """Takes each device's operands, and gives each result's shards."""
    once = {it: taken_apart(Buffer._apply(call, it)) for it in dict.fromkeys(by_device)}
    templates, results = zip(*map(once.__getitem__, by_device), strict=True)
    return templates[0], [*map(list, zip(*results, strict=True))]


@lru_cache(4096)
def _written_by(call: OpCall, kinds: tuple[Kind, ...]) -> list[int]:
    return Sketch(call, kinds).written


def _unshare(buffers: list[Buffer], by_device: Sequence[tuple[Buffer, ...]]) -> None:
    """Replicas that are about to be written from different operands each get their own storage."""
    owned: dict[tuple[Buffer, ...], Buffer] = {}
    for device, (buffer, operands) in enumerate(zip(buffers, by_device, strict=True)):
        if operands not in owned:
            owned[operands] = _parted(buffer) if buffer in owned.values() else buffer
        buffers[device] = owned[operands]


def _parted(buffer: Buffer) -> Buffer:
    if buffer.fault == PENDING:  # it has no values yet, so the trace must make the copy
        return VOCABULARY["copy"](buffer)
    copy = memory.duplicate(buffer.data(), buffer.device)
    buffer.unsharings += 1
    return Buffer(buffer.kind, copy, buffer.device)
