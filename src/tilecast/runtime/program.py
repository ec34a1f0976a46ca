"""A compiled model."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from tilecast.errors import Error, ResourceError, UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import Array, DType
from tilecast.ir.graph import Graph
from tilecast.runtime.concurrency import Mutex
from tilecast.runtime.files import PathLike
from tilecast.runtime.memory import require_memory
from tilecast.runtime.model import Model
from tilecast.runtime.pickling import PackedModel
from tilecast.runtime.profile import Ceilings, Profile, StepTimes
from tilecast.runtime.profiling import measure
from tilecast.runtime.reentry import refuse_within
from tilecast.runtime.signature import Call, Signature, Sizes
from tilecast.runtime.submission import CallQueue
from tilecast.runtime.tcast.file import write_model
from tilecast.runtime.tensors import adopter_for, to_torch
from tilecast.runtime.weights.prepared import PreparedWeights
from tilecast.runtime.weights.updates import update


class Executable(Protocol):
    """What a back end makes of a graph."""

    graph: Graph  # as its steps
    weights: PreparedWeights
    threads: int

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]: ...

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes: ...

    def ceilings(self) -> Ceilings: ...

    def arena_bytes(self, sizes: Sizes) -> int: ...

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """Memory on its device, for state."""

    def explain(self) -> str: ...


Builder: TypeAlias = Callable[[Model], "Program"]


class Program:
    """Call it as you would the model. Any thread may, and each result belongs to its caller."""

    def __init__(
        self, model: Model, signature: Signature, executable: Executable, builder: Builder
    ) -> None:
        """`builder` makes the same program again, wherever this one is unpickled."""
        self._builder = builder
        self._model, self._signature, self._executable = model, signature, executable
        self._sources_in_use = Mutex()
        self._queue = CallQueue()
        self._adopt = adopter_for(model.options.device)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._bind(args, kwargs))

    def submit(self, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Queue a call on a copy of the inputs. Calls run in order; a full queue blocks."""
        try:
            if any(isinstance(it.op, ops.State) for it in self._model.graph.inputs):
                problem = "a call that writes to its inputs cannot be queued"
                raise UnsupportedError(problem, fix="call the program directly")
            call = self._bind(args, kwargs)
            require_memory(sum(array.nbytes for array in call.arrays))
        except Error as error:
            refused: Future[Any] = Future()
            refused.set_exception(error)
            return refused
        private = replace(call, arrays=[array.copy() for array in call.arrays])
        return self._queue.put(lambda: self._run(private))

    def update_weights(self, weights: Mapping[str, Any] | PathLike) -> None:
        """Replace some or all weights, by `state_dict` name, from a mapping or a safetensors file.

        Nothing is compiled. Either all are replaced or none, and no call sees a mixture.
        """
        refuse_within(self, "update weights", *_USING_SOURCES, Program._run, Program.profile)
        with self._sources_in_use.held:
            update(self._model.weights, self._executable.weights, weights, self._executable.threads)

    def save(self, path: PathLike) -> None:
        """Write a file for `tilecast.load`, with the current weights. Calls go on meanwhile."""
        refuse_within(self, "save", *_USING_SOURCES)
        with self._sources_in_use.held:
            write_model(self._model, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """For `pickle` and `copy`: the model and the current weights. Code is generated anew."""
        refuse_within(self, "pickle", *_USING_SOURCES)
        with self._sources_in_use.held:
            return _unpickled, (self._builder, PackedModel.of(self._model))

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        return self._signature.bind(args, kwargs, self._adopt)

    def _run(self, call: Call) -> Any:
        try:
            outputs = self._executable.run(call.arrays, call.sizes)
        except (ResourceError, MemoryError) as error:
            shapes = zip(self._signature.tensors, call.arrays, strict=False)
            given = ", ".join(f"{name!r} of shape {list(array.shape)}" for name, array in shapes)
            fix = getattr(error, "fix", "") or "use a smaller batch"
            raise ResourceError(
                getattr(error, "problem", str(error)), at=f"with {given}", fix=fix
            ) from None
        return self._model.assemble([*map(to_torch, outputs)] if call.from_torch else outputs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time each kernel of a call with these arguments. The result prints as tables."""
        call = self._bind(args, kwargs)
        return measure(
            lambda: self._executable.time_steps(call.arrays, call.sizes),
            self._executable.ceilings(),
        )

    def explain(self) -> str:
        """The inputs that the program takes, and the kernels that one call runs, in order."""
        lines = [f"input {name}: {type_}" for name, type_ in self._signature.tensors.items()]
        lines += dict.fromkeys(f"  where {guard.requirement}" for guard in self._signature.guards)
        return "\n".join([*lines, self._executable.explain()])

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {type_}" for name, type_ in self._signature.tensors.items())
        return f"Program({inputs})"


_USING_SOURCES = Program.update_weights, Program.save, Program.__reduce__


def _unpickled(builder: Builder, packed: PackedModel) -> Program:
    return builder(packed.unpacked())
