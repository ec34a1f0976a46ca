"""A graph as a program. One whose inputs lack types is compiled for the arguments that come."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from tilecast.errors import Error, InputError, ModelError
from tilecast.frontends.builder.formats import Kind, checked_dtype
from tilecast.frontends.builder.graph import Graph
from tilecast.frontends.builder.importer import import_graph
from tilecast.frontends.builder.steps import Definition
from tilecast.ir.dtypes import Array
from tilecast.runtime.files import PathLike
from tilecast.runtime.machine import usable_cores
from tilecast.runtime.module import Module
from tilecast.runtime.options import Options
from tilecast.runtime.profile import Profile
from tilecast.runtime.program import Compiler, Program
from tilecast.runtime.specialisation import Specialisations
from tilecast.runtime.tensors import in_place, is_tensor
from tilecast.runtime.weights.overlaps import unshared
from tilecast.runtime.weights.sources import Source, SourceWeights
from tilecast.runtime.weights.store import WeightStore


def compile_graph(graph: Graph, example: Any, module: Module, compiler: Compiler) -> Program:
    definition, _ = graph._finished()
    weights = _arrays_of(definition)
    kinds = [Kind(definition.dtypes[name], shape) for name, shape in definition.shapes.items()]
    if len(kinds) == len(definition.inputs):
        return compiler(module, partial(import_graph, definition, kinds, weights), {})
    module.weights.sources.add(weights)
    program = UntypedProgram(definition, module, compiler)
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

    def __init__(self, definition: Definition, module: Module, compiler: Compiler) -> None:
        self._definition, self._module, self._compiler = definition, module, compiler
        self._programs = Specialisations[tuple[Kind, ...], Program]()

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
        self._module.weights.update(weights, self._module.options.threads or usable_cores())

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        self._latest().save(path, compact=compact)

    def explain(self) -> str:
        return self._latest().explain()

    def __reduce__(self) -> tuple[Any, ...]:
        store, last = self._module.weights, self._programs.last_used()
        weights = store.exclusively("pickle", store.sources.copies)
        parts = self._definition, weights, self._module.options, self._compiler
        return _unpickled, (*parts, last and last[0])

    def __getattr__(self, name: str) -> Any:
        """`tc.verify` looks inside a program, and so inside the last one used."""
        if name not in ("_name", "_function", "_executable", "_builder"):
            raise AttributeError(f"'Program' object has no attribute {name!r}")
        return getattr(self._latest(), name)

    def __repr__(self) -> str:
        return f"Program({', '.join(self._definition.inputs)})"

    def _latest(self) -> Program:
        if (last := self._programs.last_used()) is None:
            problem = f"the inputs of {self._definition.name!r} have no types yet"
            raise ModelError(problem, fix="call the program first, or give them shapes")
        return last[1]

    def _program_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Program:
        arguments = self._definition.bind(args, kwargs)
        return self._program_of(tuple(map(self._kind_of, self._definition.inputs, arguments)))

    def _program_of(self, kinds: tuple[Kind, ...]) -> Program:
        def compile(_: Sequence[Program]) -> Program:
            sources = self._module.weights.sources
            weights = {name: sources[name] for name in self._definition.weights}
            imports = partial(import_graph, self._definition, kinds, weights)
            return self._compiler(self._module, imports, weights)

        return self._programs.choose(kinds, lambda _: None, compile)[0]

    def _kind_of(self, name: str, argument: Any) -> Kind:
        if not is_tensor(argument):
            problem = f"input {name!r} is {type(argument).__name__}"
            raise InputError(problem, fix="pass a torch tensor or a NumPy array")
        array = in_place(argument, name)
        return Kind(self._definition.dtypes.get(name) or checked_dtype(array.dtype), array.shape)


def _unpickled(
    definition: Definition,
    weights: list[tuple[list[str], Source]],
    options: Options,
    compiler: Compiler,
    last_used: tuple[Kind, ...] | None,
) -> Program:
    program = UntypedProgram(
        definition, Module(options, WeightStore(SourceWeights.of(weights))), compiler
    )
    if last_used is not None:
        program._program_of(last_used)
    return program
