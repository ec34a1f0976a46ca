"""A graph as a program. One whose inputs lack types is compiled for the arguments that come."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeAlias

from tilecast.errors import Error, InputError, ModelError
from tilecast.frontends.builder.formats import Kind, checked_dtype
from tilecast.frontends.builder.graph import Graph
from tilecast.frontends.builder.importer import import_graph
from tilecast.frontends.builder.steps import Definition
from tilecast.ir.dtypes import Array
from tilecast.runtime.concurrency import Mutex
from tilecast.runtime.files import PathLike
from tilecast.runtime.model import ImportedModel
from tilecast.runtime.profile import Profile
from tilecast.runtime.program import Program
from tilecast.runtime.reentry import refuse_within
from tilecast.runtime.tensors import in_place, is_tensor
from tilecast.runtime.weights.overlaps import unshared
from tilecast.runtime.weights.prepared import PreparedWeights
from tilecast.runtime.weights.sources import SourceWeights
from tilecast.runtime.weights.updates import update

Compiler: TypeAlias = Callable[[Callable[[], ImportedModel]], Program]

_PROGRAMS_KEPT = 16  # each holds its own converted weights


def compile_graph(graph: Graph, example: Any, compiler: Compiler) -> Program:
    definition, _ = graph._finished()
    weights = _arrays_of(definition)
    kinds = [Kind(definition.dtypes[name], shape) for name, shape in definition.shapes.items()]
    if len(kinds) == len(definition.inputs):
        return compiler(partial(import_graph, definition, kinds, weights))
    sources = SourceWeights()
    sources.add(weights)
    program = UntypedProgram(definition, sources, compiler)
    if isinstance(example, Mapping):
        program._program_for((), example)
    elif example is not None:
        program._program_for(example if isinstance(example, tuple | list) else [example], {})
    return program


def _arrays_of(definition: Definition) -> dict[str, Array]:
    """Only the names of one weight share memory, though one array may have started several."""
    labels = definition.labels
    native = {
        label: it.array.astype(it.array.dtype.newbyteorder("="), copy=False)
        for it, label in labels.items()
    }
    arrays = unshared(native)
    return {name: arrays[labels[it]] for name, it in definition.weights.items()}


class UntypedProgram(Program):
    """One program for each set of argument types. `save` and `explain` are of the last one used."""

    def __init__(self, definition: Definition, weights: SourceWeights, compiler: Compiler) -> None:
        self._definition, self._weights, self._compiler = definition, weights, compiler
        self._programs: dict[tuple[Kind, ...], Program] = {}  # the last used comes last
        self._changing = Mutex()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._program_for(args, kwargs)(*args, **kwargs)

    def submit(self, /, *args: Any, **kwargs: Any) -> Future[Any]:
        try:
            return self._program_for(args, kwargs).submit(*args, **kwargs)
        except Error as error:
            refused: Future[Any] = Future()
            refused.set_exception(error)
            return refused

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        return self._program_for(args, kwargs).profile(*args, **kwargs)

    def update_weights(self, weights: Mapping[str, Any] | PathLike) -> None:
        refuse_within(self, "update weights", *_CHANGING, UntypedProgram.__call__)
        with self._changing.held:
            if self._programs:  # the others are made again when they are next needed
                kinds, latest = [*self._programs.items()][-1]
                latest.update_weights(weights)
                self._programs = {kinds: latest}
            update(self._weights, PreparedWeights({}, {}), weights, threads=1)

    def save(self, path: PathLike) -> None:
        self._latest().save(path)

    def explain(self) -> str:
        return self._latest().explain()

    def __reduce__(self) -> tuple[Any, ...]:
        refuse_within(self, "pickle", *_CHANGING)
        with self._changing.held:
            parts = self._definition, self._weights.copies(), self._compiler
            return _unpickled, (*parts, [*self._programs][-1:])

    def __getattr__(self, name: str) -> Any:
        """`tc.verify` looks inside a program, and so inside the last one used."""
        if name not in ("_model", "_executable", "_sources_in_use"):
            raise AttributeError(f"'Program' object has no attribute {name!r}")
        return getattr(self._latest(), name)

    def __repr__(self) -> str:
        return f"Program({', '.join(self._definition.inputs)})"

    def _latest(self) -> Program:
        refuse_within(self, "use the program", *_CHANGING)
        with self._changing.held:
            if not self._programs:
                problem = f"the inputs of {self._definition.name!r} have no types yet"
                raise ModelError(problem, fix="call the program first, or give them shapes")
            return [*self._programs.values()][-1]

    def _program_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Program:
        arguments = self._definition.bind(args, kwargs)
        return self._program_of(tuple(map(self._kind_of, self._definition.inputs, arguments)))

    def _program_of(self, kinds: tuple[Kind, ...]) -> Program:
        if self._changing.held.locked():
            refuse_within(self, "use the program", *_CHANGING)
        with self._changing.held:
            if (program := self._programs.pop(kinds, None)) is None:
                weights = {name: self._weights[name] for name in self._weights.by_name}
                program = self._compiler(partial(import_graph, self._definition, kinds, weights))
            self._programs[kinds] = program
            if len(self._programs) > _PROGRAMS_KEPT:
                del self._programs[next(iter(self._programs))]
        return program

    def _kind_of(self, name: str, argument: Any) -> Kind:
        if not is_tensor(argument):
            problem = f"input {name!r} is {type(argument).__name__}"
            raise InputError(problem, fix="pass a torch tensor or a NumPy array")
        array = in_place(argument, name)
        return Kind(self._definition.dtypes.get(name) or checked_dtype(array.dtype), array.shape)


_CHANGING = (
    UntypedProgram.update_weights,
    UntypedProgram.__reduce__,
    UntypedProgram._latest,
    UntypedProgram._program_of,
)


def _unpickled(
    definition: Definition,
    weights: list[tuple[list[str], Array]],
    compiler: Compiler,
    last_used: list[tuple[Kind, ...]],
) -> Program:
    program = UntypedProgram(definition, SourceWeights.of(weights), compiler)
    for kinds in last_used:
        program._program_of(kinds)
    return program
