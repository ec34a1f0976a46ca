"""`compile` and `load`: from a model, through the passes and a back end, to a program."""

import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tilecast.backends.mesh.executable import MeshExecutable
from tilecast.backends.mesh.rank import RankExecutable
from tilecast.backends.registry import back_end_of
from tilecast.backends.segments import SegmentedExecutable
from tilecast.backends.slicing import in_slices
from tilecast.errors import OptionError, UnsupportedError
from tilecast.frontends.examples import split_example
from tilecast.frontends.registry import CompileRequest, front_end_for
from tilecast.inspection.compilation import compilation, stage
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import from_atom, minimum
from tilecast.passes.lowering.tables import narrow_tables
from tilecast.passes.padding.mask import mask_ties
from tilecast.passes.pipeline import optimise
from tilecast.passes.segments import has_segments
from tilecast.runtime.files import PathLike
from tilecast.runtime.forks import forks_delayed
from tilecast.runtime.kv_cache.program import StatefulProgram
from tilecast.runtime.mesh import Mesh
from tilecast.runtime.module import FORWARD, Function, ImportedModel, Importer, Module
from tilecast.runtime.options import Options
from tilecast.runtime.program import Executable, Program
from tilecast.runtime.remembered import made_from
from tilecast.runtime.signature import Guard
from tilecast.runtime.tcast.file import blaming, read_module
from tilecast.runtime.weights.store import WeightStore
from tilecast.tuning.precision import AUTO, DEFAULT_TOLERANCE, PrecisionSearch, checked_tolerance


@forks_delayed()
def compile(
    model: Any,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    device: str = "cpu",
    precision: str | Mapping[str, str] = "float32",
    skip_padding: bool = False,
    mesh: Mesh | None = None,
    threads: int | None = None,
    *,
    mask: str = "attention_mask",
    function: str | None = None,
    weights: Mapping[Any, Any] | PathLike | None = None,
    winograd: bool = True,
    check: str = "warn",
    fallback: bool = False,
    tolerance: float | None = None,
) -> Program:
    """Compile a `torch.nn.Module`, a `tc.Graph`, a JAX function, or a StableHLO or ONNX file.

    `inputs` is one example of the arguments: a tuple by position, or a mapping by keyword. The
    program also takes other batch sizes and lengths. It keeps its own copy of the weights.

    A file needs no example, and `function` picks its entry point. `weights` binds arguments of a
    file or a JAX function, by name or position: the example and the calls then leave those out.

    `device` is "cpu", "cuda" or one GPU such as "cuda:1".
    `precision` is "float32", "16bit", "8bit", "int8" or "4bit", or maps module patterns to those.
    "auto" measures the fastest such mix whose relative error on the example is within `tolerance`.
    `skip_padding` does no work at the positions that the input named `mask` hides. `threads`
    defaults to the cores that this process may use. The rows of a `mesh` split the batch, and its
    columns the weights. `winograd=False` keeps every convolution a plain sum.

    The graph captured from a module or a JAX function is compared with it on a few small inputs.
    On a mismatch, `check="warn"` gives a `MismatchWarning` and "error" raises; "off" skips this.

    With `fallback`, a PyTorch op that has no translation runs in torch, as a host step.
    """
    is_auto = isinstance(precision, str) and precision == AUTO
    if tolerance is not None and not is_auto:
        raise OptionError("tolerance is only for precision='auto'")
    precision = "float32" if is_auto else precision
    options = Options(
        str(device), precision, skip_padding, mask, threads, mesh, winograd, check, fallback
    )
    check_device(options)
    request = CompileRequest(model, inputs, function, weights)
    if is_auto:
        return _tuned(options, request, DEFAULT_TOLERANCE if tolerance is None else tolerance)
    return compile_into(Module(options), request)


def _tuned(options: Options, request: CompileRequest, tolerance: float) -> Program:
    limit = checked_tolerance(tolerance)
    if request.inputs is None or options.mesh is not None:
        problem = "precision='auto' needs example inputs, and no mesh"
        raise OptionError(problem, fix="give real inputs, or name a precision")
    exact = compile_into(Module(options), request)
    if type(exact) is not Program:
        raise OptionError("precision='auto' is not for a tc.Graph", fix="name a precision")
    module, call = exact._module, exact._bind(*split_example(request.inputs))
    search = PrecisionSearch(
        exact._function.graph, call, options, lambda graph, it: build(graph, module.weights, it)
    )
    chosen = replace(options, precision=search.fastest_within(limit))
    return program_for(
        replace(module, options=chosen, functions=dict(module.functions)), exact._name
    )


def compile_into(module: Module, request: CompileRequest) -> Program:
    """Compile a whole model as another function of `module`."""
    return front_end_for(request).compile(request, module, _add_whole_model)


def _add_whole_model(module: Module, imports: Importer, state: Mapping[str, Array]) -> Program:
    """The graph is all of the model, so each precision pattern must name a layer in it."""

    def checked() -> ImportedModel:
        imported = imports()
        module.options.check_patterns({node.origin.module for node in imported.graph.nodes})
        return imported

    return add_function(module, checked, state)


@forks_delayed()
@compilation()
def add_function(
    module: Module, imports: Importer, state: Mapping[str, Array], name: str = FORWARD
) -> Program:
    """Run a front end, and compile what it gives. The module has it while the program lasts.

    `state` has the weights that all functions share. A name that is taken gets a number.
    """
    sources = module.weights.sources

    def add() -> Program:
        older = set(sources.by_name.values())
        with ThreadPoolExecutor(1) as helper:
            copying = helper.submit(sources.add, state)  # a front end keeps only one core busy
            with stage("capture"):
                imported = imports()
            copying.result()
        function, own_name = module.function_of(imported, state), module.unused_name(name)
        new = {key: it for key, it in imported.weights.items() if sources.by_name[key] not in older}
        with sources.at_hand(new):
            program = _program(module, own_name, function)
        module.functions[own_name] = function
        weakref.finalize(program, module.functions.pop, own_name).atexit = False
        return program

    return module.weights.exclusively("compile", add)


@forks_delayed()
def load(
    path: PathLike,
    *,
    device: str = "cpu",
    precision: str | Mapping[str, str] | None = None,
    skip_padding: bool | None = None,
    mesh: Mesh | None = None,
    threads: int | None = None,
    share_weights: bool = True,
    winograd: bool | None = None,
) -> Program:
    """Open a file that `Program.save` wrote, on any device. A CPU needs no torch.

    `precision`, `skip_padding` and `winograd` default to those of the saved program. With
    `share_weights`, converted weights are mapped from the cache: that is quick, and processes share
    the memory.
    """
    given = {"precision": precision, "skip_padding": skip_padding, "winograd": winograd}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    module = read_module(path, is_mapped=share_weights)
    options = replace(module.options, device=str(device), threads=threads, mesh=mesh, **changes)
    check_device(options)
    with blaming(path):
        return program_for(module.with_options(options), next(iter(module.functions)))


@forks_delayed()
@compilation()
def program_for(module: Module, name: str) -> Program:
    """Compile a function that the module already has."""
    check_device(module.options)
    function = module.functions[name]
    return module.weights.exclusively("compile", lambda: _program(module, name, function))


@forks_delayed()
@compilation()
def build(graph: Graph, store: WeightStore, options: Options) -> Executable:
    """Run the passes, and the back end of the device."""
    if has_segments(graph):
        if options.skip_padding:
            problem = "cannot skip padding in a model whose sizes come from data"
            raise UnsupportedError(problem, fix="turn skip_padding off")
        return SegmentedExecutable(graph, lambda segment: build(segment, store, options))
    back_end = back_end_of(options)

    sources = store.sources.by_name.items()
    narrow = {name: dtype for name, source in sources if (dtype := source.narrow_type)}

    def narrowed(optimised: Graph) -> Graph:
        return narrow_tables(optimised, narrow, lambda it: options.precision_of(it) != "float32")

    def lowered(optimised: Graph, options: Options) -> Executable:
        return back_end.build(narrowed(optimised), store, options)

    def whole(source: Graph) -> Executable:
        choices = "optimised", options.skipped_by, options.precision, narrow
        optimised = made_from(
            source, choices, lambda: narrowed(optimise(source, options.skipped_by)), lambda it: [it]
        )
        return back_end.build(optimised, store, options)

    if options.mesh is None:
        return in_slices(graph, whole) if back_end.runs_in_slices else whole(graph)
    if options.mesh._ranks is None:
        return MeshExecutable(graph, options.mesh, options, lowered)
    return RankExecutable(graph, store.sources.__getitem__, options.mesh, options, lowered)


def check_device(options: Options) -> None:
    """Refuse a missing GPU or a bad TILECAST_TILE before any slow work."""
    back_end_of(options).open(options)


def _program(module: Module, name: str, function: Function) -> Program:
    options, signature = module.options, function.signature
    if function.has_paged_state:
        executable = build(function.graph, module.weights, replace(options, skip_padding=False))
        return StatefulProgram(module, name, function, executable, program_for)
    executable = build(function.graph, module.weights, options)
    # Skipping padding needs the mask to match the tokens, even if the model never checks that.
    ties = mask_ties(function.graph, options.mask) if options.skip_padding else {}
    need = f"{options.mask!r} to match its tokens"
    guards = [
        Guard(minimum(from_atom(own) - it, it - from_atom(own)), need) for own, it in ties.items()
    ]
    signature = signature.with_guards([*signature.guards, *guards])
    return Program(module, name, replace(function, signature=signature), executable, program_for)
