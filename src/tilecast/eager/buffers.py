"""One device's storage, and the running of an op on it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any, Protocol

import numpy as np

from tilecast.eager import memory
from tilecast.eager.generalisation import Bound, executable_for
from tilecast.errors import InputError, ShapeError
from tilecast.frontends.builder.cells import Cell, graph_of
from tilecast.frontends.builder.formats import Kind
from tilecast.frontends.builder.operands import OpCall, Operand
from tilecast.frontends.builder.templates import HOLE, filled, taken_apart
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import at_most
from tilecast.ir.storage import storage_of
from tilecast.runtime.signature import guards_of

FREED = "the tensor was freed; use it before `free`, or keep a copy"
PENDING = "the tensor comes from a trace that has not run yet; call the trace first"
NO_ARRAY: Array = np.empty(0)

_PLANS_KEPT = 4096


class Recorder(Protocol):
    """A trace while it records: nothing runs."""

    def record(self, call: OpCall, operands: Sequence[Buffer]) -> Any: ...

    def on_host(
        self, step: Callable[[Array], Sequence[Array]], operand: Buffer, kinds: Sequence[Kind]
    ) -> list[Buffer]: ...


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


@contextmanager
def unrecorded() -> Iterator[None]:
    token = recorder.set(None)
    try:
        yield
    finally:
        recorder.reset(token)


class Buffer(Operand):
    """Elements in row-major order, at an address that never changes."""

    __slots__ = (
        "__weakref__",
        "array",
        "device",
        "fault",
        "is_exposed",
        "kind",
        "unsharings",
        "version",
    )

    # Users never see a buffer, and the lists that hold them are searched by identity.
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __init__(self, kind: Kind, array: Array, device: str, fault: str = "") -> None:
        self.kind, self.array, self.device = kind, array, device
        self.fault = fault  # why it cannot be read
        self.version = 0  # counts writes
        self.is_exposed = False  # another library may write to it unseen
        self.unsharings = 0  # counts the times that replicas left it for copies of their own

    def data(self) -> Array:
        if self.fault:
            raise InputError(self.fault)
        return self.array

    def free(self) -> None:
        self.array, self.fault = NO_ARRAY, FREED

    @classmethod
    def _apply(cls, call: OpCall, operands: Sequence[Buffer]) -> Any:
        device = operands[0].device
        for operand in operands:
            if operand.device != device:
                problem = f"the operands are on {device} and on {operand.device}"
                raise InputError(problem, at=call.operation.name, fix="make all with one `device=`")
        if recording := recorder.get():
            return recording.record(call, operands)
        kinds = tuple([it.kind for it in operands])
        plan = _plan(call, device, kinds)
        if plan.written and len({*operands}) < len(operands):
            plan = _plan(call, device, kinds, tuple(map(operands.index, operands)))
        bound = plan.bound
        for at in plan.written:
            operands[at].version += 1
        arrays = bound.executable.run([it.data() for it in operands] + bound.scalars, bound.sizes)
        if plan.only_result:
            return Buffer(plan.only_result, arrays[0], device)
        for at in plan.aliases:
            arrays[at] = memory.duplicate(arrays[at], device)
        buffers = [*operands, *map(Buffer, plan.kinds, arrays, repeat(device))]
        return filled(plan.template, map(buffers.__getitem__, plan.returned))


class Sketch:
    """An op as IR, for operands of some kinds.

    If a buffer comes twice, `sharing` has for each operand the place where it came first.
    """

    def __init__(self, call: OpCall, kinds: Sequence[Kind], sharing: Sequence[int] = ()) -> None:
        self.inputs = [Cell.input(f"operand {at + 1}", kind) for at, kind in enumerate(kinds)]
        operands = [self.inputs[at] for at in sharing] or self.inputs
        self.template, self.results = taken_apart(call.on(operands))
        self.written = [at for at, cell in enumerate(self.inputs) if cell.is_written]


def require_sizes(graph: Graph) -> None:
    """For a graph with no symbols."""
    for guard in guards_of(graph):
        if not at_most(0, guard.margin):
            raise ShapeError(f"the operands need {guard.requirement}")


@dataclass(frozen=True, slots=True)
class _Plan:
    """How to run one call, and to make its result of what the executable gives."""

    bound: Bound
    kinds: Sequence[Kind]  # of the outputs that are new
    aliases: Sequence[int]  # the outputs that need a copy
    written: Sequence[int]
    template: Hashable
    returned: Sequence[int]  # for each hole, its place among the operands and then the outputs
    only_result: Kind | None  # set in the common case, which needs none of the above


def _aliases(steps: Graph, count: int) -> list[int]:
    """Of the first `count` outputs, those in the storage of an input or of an earlier output."""
    taken, aliases = set(steps.inputs), []
    for at, storage in enumerate(map(storage_of, steps.outputs[:count])):
        if storage in taken:
            aliases.append(at)
        taken.add(storage)
    return aliases


@lru_cache(_PLANS_KEPT)
def _plan(
    call: OpCall, device: str, kinds: tuple[Kind, ...], sharing: tuple[int, ...] = ()
) -> _Plan:
    sketch = Sketch(call, kinds, sharing)
    places = {it: at for at, it in enumerate(dict.fromkeys([*sketch.inputs, *sketch.results]))}
    new = [*places][len(kinds) :]
    graph = graph_of(sketch.inputs, [cell.stored for cell in new])
    require_sizes(graph)
    bound = executable_for(graph, device)

    aliases = _aliases(bound.executable.graph, len(new))
    is_plain = sketch.template is HOLE and new and not aliases
    return _Plan(
        bound,
        [cell.kind for cell in new],
        aliases,
        sketch.written,
        sketch.template,
        [places[cell] for cell in sketch.results],
        new[0].kind if is_plain else None,
    )
