"""`tc.trace`: eager calls recorded once, and replayed as one compiled program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Self
from weakref import WeakKeyDictionary

from tilecast.eager import memory
from tilecast.eager.buffers import FREED, NO_ARRAY, PENDING, Buffer, recorder
from tilecast.eager.stages import Stage
from tilecast.eager.tensor import Tensor
from tilecast.errors import InputError, ModelError
from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.formats import Kind
from tilecast.frontends.builder.operands import OpCall
from tilecast.frontends.builder.templates import filled, taken_apart
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.runtime.concurrency import Mutex
from tilecast.runtime.options import Options


class Trace:
    """Between `begin` and `end`, or inside `with`, this thread's eager ops are recorded, not run.

    Each call then runs them on what their operands hold by now, and overwrites every result that
    was still in use when the recording ended.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._recording: _Recording | None = None
        self._is_complete = False
        self._arguments: Sequence[Tensor] = ()
        self._result: Any = None
        self._turn = Mutex()

    def begin(self) -> None:
        if recorder.get() or self._recording:
            raise ModelError("a trace records only once, and not inside another")
        changing = [buffer for argument in self._arguments for buffer in argument._buffers]
        self._recording = _Recording(self._options, changing)
        recorder.set(self._recording)

    def end(self) -> None:
        """Stop recording, and compile."""
        if self._recording is None or recorder.get() is not self._recording:
            raise ModelError("this trace is not recording in this thread", fix="call `begin` first")
        recorder.set(None)
        self._recording.finish()
        self._is_complete = True

    def __enter__(self) -> Self:
        self.begin()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if kind is None:
            self.end()
        else:
            recorder.set(None)

    def __call__(self, *arguments: Any) -> Any:
        """Replay. A traced function's arguments, if given, are first copied to its own."""
        recording = self._completed()
        with self._turn.held:
            recording.require_operands()
            if arguments:
                self._take(arguments)
            recording.replay()
        return self._result

    def explain(self) -> str:
        """The kernels that one replay runs, in order."""
        steps = self._completed().steps
        return "\n".join(
            step.executable.explain() if isinstance(step, Stage) else "exchange between ranks"
            for step in steps
        )

    def _take(self, arguments: Sequence[Any]) -> None:
        if len(arguments) != len(self._arguments):
            problem = f"{len(arguments)} arguments were given to a trace of {len(self._arguments)}"
            raise InputError(problem, fix="give all of them, or none")
        sources: dict[int, Any] = {}  # by identity, since `==` is an op
        for own, given in zip(self._arguments, arguments, strict=True):
            if sources.setdefault(id(own), given) is not given:
                problem = "one tensor was traced as two arguments, which now differ"
                raise InputError(problem, fix="trace the function on separate tensors")
        # A recorded argument that comes in another place is about to be overwritten.
        copies = [
            (own, given.to() if id(given) in sources else given)
            for own, given in zip(self._arguments, arguments, strict=True)
            if given is not own
        ]
        for own, given in copies:
            own.copy_(given)

    def _completed(self) -> _Recording:
        if recorder.get() or not self._recording or not self._is_complete:
            fix = "end the recording first; one that failed must be made again"
            raise ModelError("the trace is not complete, or another is recording", fix=fix)
        return self._recording


def trace(
    function: Callable[..., Any] | None = None,
    *arguments: Tensor,
    precision: str | Mapping[str, str] = "float32",
    threads: int | None = None,
) -> Trace:
    """The trace of `function` on eager tensors. With no function, one that has yet to record."""
    made = Trace(Options(precision=precision, threads=threads))
    if function is None and not arguments:
        return made
    if not callable(function) or not all(isinstance(argument, Tensor) for argument in arguments):
        raise InputError("cannot trace these", fix="pass a function, and then eager tensors")
    _require_arity(function, len(arguments))
    made._arguments = arguments
    with made:
        made._result = function(*arguments)
    return made


def _require_arity(function: Callable[..., Any], count: int) -> None:
    try:
        with suppress(ValueError):  # it has no signature to read
            inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError as error:
        raise InputError(f"the function cannot take {count} tensors: {error}") from None


class _Recording:
    """Builds IR from the calls, and compiles it into a stage at each host step and at the end."""

    def __init__(self, options: Options, changing: Sequence[Buffer]) -> None:
        """Buffers that are `changing` from one replay to the next are not worth packing."""
        self.steps: list[Callable[[], None]] = []
        self._options, self._changing = options, set(changing)
        self._arrays: dict[Buffer, Array] = {}  # kept, since a tensor may be freed while recording
        self._operands: dict[Buffer, int] = {}  # those from outside, with their unsharings
        self._results: list[Buffer] = []
        # Of the stage being recorded. A result that nobody keeps needs no storage.
        self._read: dict[Buffer, Cell] = {}
        self._made: WeakKeyDictionary[Buffer, Cell] = WeakKeyDictionary()

    def record(self, call: OpCall, operands: Sequence[Buffer]) -> Any:
        buffers = {self._cell(buffer): buffer for buffer in operands}
        template, results = taken_apart(call.on([*map(self._cell, operands)]))
        for cell in results:
            if cell not in buffers:
                buffers[cell] = Buffer(cell.kind, NO_ARRAY, operands[0].device, PENDING)
                self._made[buffers[cell]] = cell
        return filled(template, map(buffers.__getitem__, results))

    def on_host(
        self, step: Callable[[Array], Sequence[Array]], operand: Buffer, kinds: Sequence[Kind]
    ) -> list[Buffer]:
        self._cell(operand)
        self._close_stage()
        buffers = [self._stored(Buffer(kind, NO_ARRAY, operand.device, PENDING)) for kind in kinds]
        source, targets = self._arrays[operand], [buffer.array for buffer in buffers]

        def run() -> None:
            for target, array in zip(targets, step(source), strict=True):
                target[...] = array

        self.steps.append(run)
        return buffers

    def finish(self) -> None:
        self._close_stage()
        stages = [step for step in self.steps if isinstance(step, Stage)]
        self._options.check_patterns({module for it in stages for module in it.modules})
        self._operands = {it: n for it, n in self._operands.items() if it.fault != FREED}

    def require_operands(self) -> None:
        for buffer, unsharings in self._operands.items():
            if buffer.fault:
                raise InputError(buffer.fault, at=f"an operand of the trace, {buffer.kind}")
            if buffer.unsharings != unsharings:
                problem = f"the trace takes a {buffer.kind} for replicated, but it no longer is"
                raise InputError(problem, fix="record it again")

    def replay(self) -> None:
        for step in self.steps:
            step()
        for buffer in self._results:
            buffer.version += 1
            if buffer.fault == PENDING:
                buffer.fault = ""

    def _cell(self, buffer: Buffer) -> Cell:
        if buffer.fault == FREED or (buffer.array is NO_ARRAY and buffer not in self._made):
            raise InputError(buffer.fault)
        if buffer in self._made:
            return self._made[buffer]
        if buffer not in self._arrays:
            self._arrays[buffer], self._operands[buffer] = buffer.array, buffer.unsharings
        if buffer not in self._read:
            self._read[buffer] = Cell.input(f"tensor {len(self._read) + 1}", buffer.kind)
        return self._read[buffer]

    def _stored(self, buffer: Buffer) -> Buffer:
        buffer.array = self._arrays[buffer] = memory.allocate(buffer.kind, buffer.device)
        self._results.append(buffer)
        self._changing.add(buffer)
        return buffer

    def _close_stage(self) -> None:
        cells, made = self._read, dict(self._made)
        self._read, self._made = {}, WeakKeyDictionary()
        for buffer, cell in made.items():
            if buffer.fault != FREED:
                target = Cell.input(f"tensor {len(cells) + 1}", buffer.kind)
                target.stored = ops.Put()(target.first, cell.stored)
                cells[self._stored(buffer)] = target
        if any(cell.is_written for cell in cells.values()):
            self.steps.append(Stage(cells, self._arrays, self._changing, self._options))
