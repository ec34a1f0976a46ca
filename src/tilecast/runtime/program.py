"""A module compiled for a device, as one of its functions."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from tilecast.errors import Error, OptionError, ResourceError, UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.runtime.device_memory import DeviceMemory
from tilecast.runtime.files import PathLike
from tilecast.runtime.memory import require_memory
from tilecast.runtime.module import Function, Importer, Module
from tilecast.runtime.pickling import PackedModule
from tilecast.runtime.profile import Ceilings, Profile, StepTimes
from tilecast.runtime.profiling import measure
from tilecast.runtime.signature import BoundCall, Sizes
from tilecast.runtime.submission import CallQueue
from tilecast.runtime.tcast.compact import compacted
from tilecast.runtime.tcast.file import write_module
from tilecast.runtime.tensors import adopter_for, to_torch
from tilecast.runtime.weights.store import PreparedWeights


class Executable(Protocol):
    """What a back end makes of a graph. Whoever runs it holds the weights' lock for reading."""

    graph: Graph  # as its steps
    weights: PreparedWeights
    memory: DeviceMemory
    threads: int

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]: ...

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes: ...

    def ceilings(self) -> Ceilings: ...

    def arena_bytes(self, sizes: Sizes) -> int: ...

    def explain(self) -> str: ...


Builder: TypeAlias = Callable[[Module, str], "Program"]  # compiles the function of that name
# Adds what a front end gives to a module. It also takes the weights that are known before.
Compiler: TypeAlias = Callable[[Module, Importer, Mapping[str, Array]], "Program"]


class Program:
    """Call it as you would the model. Any thread may, and each result belongs to its caller."""

    def __init__(
        self,
        module: Module,
        name: str,
        function: Function,
        executable: Executable,
        builder: Builder,
    ) -> None:
        self._module, self._name, self._function = module, name, function
        self._signature, self._executable, self._builder = function.signature, executable, builder
        self._while_steady = module.weights.lock.while_reading
        self._queue = CallQueue()
        self._adopt = adopter_for(module.options.device)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._bind(args, kwargs))

    def submit(self, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Queue a call on a copy of the inputs. Calls run in order; a full queue blocks."""
        try:
            if any(isinstance(value.op, ops.State) for value in self._function.graph.inputs):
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
        self._module.weights.update(weights, self._executable.threads)

    @property
    def functions(self) -> tuple[str, ...]:
        """The names of all functions of its module, with its own first."""
        return self._name, *(name for name in [*self._module.functions] if name != self._name)

    def function(self, name: str) -> "Program":
        """Compile another of `functions`. It shares these weights, and every update to them."""
        if name not in self.functions:
            fix = f"use {' or '.join(map(repr, self.functions))}"
            raise OptionError(f"there is no function {name!r}", fix=fix)
        if name == self._name:
            return self
        # It keeps the module as it is now: a function may leave the one that it was added to.
        return self._builder(replace(self._module, functions=dict(self._module.functions)), name)

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Write a file for `tilecast.load`, with the current weights. Calls go on meanwhile.

        With `compact`, matrices are stored only as finely as the precision needs.
        """
        module = self._module
        module.weights.exclusively(
            "save", lambda: write_module(compacted(module) if compact else module, self._name, path)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """For `pickle` and `copy`: the module and the current weights. Code is generated anew."""
        module, name = self._module, self._name
        packed = module.weights.exclusively("pickle", lambda: PackedModule.of(module, name))
        return _unpickled, (self._builder, packed, name)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
        return self._signature.bind(args, kwargs, self._adopt)

    def _run(self, call: BoundCall) -> Any:
        try:
            outputs = self._while_steady(self._executable.run, call.arrays, call.sizes)
        except (ResourceError, MemoryError) as error:
            shapes = zip(self._signature.tensors, call.arrays, strict=False)
            given = ", ".join(f"{name!r} of shape {list(array.shape)}" for name, array in shapes)
            fix = getattr(error, "fix", "") or "use a smaller batch"
            raise ResourceError(
                getattr(error, "problem", str(error)), at=f"with {given}", fix=fix
            ) from None
        return self._function.assemble([*map(to_torch, outputs)] if call.from_torch else outputs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time each kernel of a call with these arguments. The result prints as tables."""
        call = self._bind(args, kwargs)
        return measure(
            lambda: self._while_steady(self._executable.time_steps, call.arrays, call.sizes),
            self._executable.ceilings(),
        )

    def explain(self) -> str:
        """The inputs that the program takes, and the kernels that one call runs, in order."""
        lines = [f"input {name}: {type_}" for name, type_ in self._signature.tensors.items()]
        lines += dict.fromkeys(f"  where {guard.requirement}" for guard in self._signature.guards)
        if isinstance(precision := self._module.options.precision, Mapping):
            lines += (f"precision of {pattern}: {own}" for pattern, own in precision.items())
        return "\n".join([*lines, self._executable.explain()])

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {type_}" for name, type_ in self._signature.tensors.items())
        return f"Program({inputs})"


def _unpickled(builder: Builder, packed: PackedModule, name: str) -> Program:
    return builder(packed.unpacked(), name)
