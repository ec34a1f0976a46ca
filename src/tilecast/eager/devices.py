"""Runs an op on every device of a mesh, and once for all those that hold the same operands."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tilecast.eager import memory
from tilecast.eager.buffers import PENDING, Buffer, Sketch
from tilecast.frontends.builder.formats import Kind
from tilecast.frontends.builder.operands import VOCABULARY, Call


def on_each_device(call: Call, operands: Sequence[list[Buffer]]) -> list[Any]:
    """Each operand has a buffer for each device."""
    for at in written_by(call, tuple(it[0].kind for it in operands)):
        _unshare(operands[at], [*zip(*operands, strict=True)])
    shards = [*zip(*operands, strict=True)]
    results = {buffers: Buffer._apply(call, buffers) for buffers in dict.fromkeys(shards)}
    return [results[buffers] for buffers in shards]


@lru_cache(4096)
def written_by(call: Call, kinds: tuple[Kind, ...]) -> list[int]:
    return Sketch(call, kinds).written


def _unshare(buffers: list[Buffer], shards: Sequence[tuple[Buffer, ...]]) -> None:
    """Replicas that are about to be written differently each get storage of their own."""
    owned: dict[tuple[Buffer, ...], Buffer] = {}
    for device, (buffer, operands) in enumerate(zip(buffers, shards, strict=True)):
        if operands not in owned and buffer not in owned.values():
            owned[operands] = buffer
        elif operands not in owned and buffer.fault == PENDING:
            owned[operands] = VOCABULARY["copy"](buffer)
        elif operands not in owned:
            copy = memory.duplicate(buffer.data(), buffer.device)
            owned[operands] = Buffer(buffer.kind, copy, buffer.device)
            buffer.unsharings += 1
        buffers[device] = owned[operands]
