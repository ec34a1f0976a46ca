"""`compile` and `load`: from a model, through the passes and a back end, to a program."""

import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.backends.cpu.recall import recall_kernel
from tilecast.backends.cpu.targets import chosen_target
from tilecast.backends.cuda.opening import open_device
from tilecast.backends.mesh.executable import MeshExecutable
from tilecast.backends.mesh.rank import RankExecutable
from tilecast.backends.slicing import in_slices
from tilecast.errors import ModelError, OptionError
from tilecast.frontends.builder.graph import Graph as BuiltGraph
from tilecast.frontends.builder.programs import compile_graph
from tilecast.frontends.stablehlo.sources import import_stablehlo, is_stablehlo
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import from_atom, minimum
from tilecast.passes.padding.mask import mask_ties
from tilecast.passes.pipeline import optimise
from tilecast.runtime.decoder import Decoder
from tilecast.runtime.files import PathLike
from tilecast.runtime.forks import forks_delayed
from tilecast.runtime.mesh import Mesh
from tilecast.runtime.model import ImportedModel, Model
from tilecast.runtime.options import Options
from tilecast.runtime.program import Executable, Program
from tilecast.runtime.signature import Guard, guards_of
from tilecast.runtime.tcast.file import blaming, read_model
from tilecast.runtime.weights.prepared import Preparer, Reader, cached, computed
from tilecast.runtime.weights.sources import SourceWeights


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
) -> Program:
    """Compile a `torch.nn.Module`, a `tc.Graph`, a JAX function or a StableHLO file.

    `inputs` is one example of the arguments: a tuple by position, or a mapping by keyword. The
    program also takes other batch sizes and lengths. It keeps its own copy of the weights.

    A file needs no example, and `function` picks its entry point. `weights` binds arguments of a
    file or a JAX function, by name or position: the example and the calls then leave those out.

    `device` is "cpu", "cuda" or one GPU such as "cuda:1".
    `precision` is "float32", "16bit" or "8bit", or maps module name patterns to those.
    `skip_padding` does no work at the positions that the input named `mask` hides. `threads`
    defaults to the cores that this process may use. The rows of a `mesh` split the batch, and its
    columns the weights. `winograd=False` keeps every convolution a plain sum.

    The graph captured from a module or a JAX function is compared with it on a few small inputs.
    On a mismatch, `check="warn"` gives a `MismatchWarning` and "error" raises; "off" skips this.
    """
    options = Options(str(device), precision, skip_padding, mask, threads, mesh, winograd, check)
    check_device(options)
    if is_stablehlo(model):
        return _whole(
            lambda: import_stablehlo(model, inputs, function, weights, check), {}, options
        )
    if function is not None or weights is not None:
        raise OptionError("function and weights are for StableHLO files and JAX functions")
    if isinstance(model, BuiltGraph):
        return compile_graph(model, inputs, partial(_whole, state={}, options=options))
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        fix = "pass a torch.nn.Module, a tc.Graph, a JAX function or the path of a StableHLO file"
        raise ModelError(f"cannot compile a {type(model).__name__}", fix=fix)
    from tilecast.frontends.pytorch.capture import import_module, state_of  # torch is an extra
    from tilecast.frontends.pytorch.hosting import on_host

    model = on_host(model)
    return _whole(lambda: import_module(model, inputs, check), state_of(model), options)


def _whole(
    imports: Callable[[], ImportedModel], state: Mapping[str, Array], options: Options
) -> Program:
    """The graph is all of the model, so each precision pattern must name a module in it."""

    def checked() -> ImportedModel:
        imported = imports()
        options.check_patterns({node.origin.module for node in imported.graph.nodes})
        return imported

    return program_of(checked, state, options)


@forks_delayed()
def program_of(
    imports: Callable[[], ImportedModel], state: Mapping[str, Array], options: Options
) -> Program:
    """Run a front end, and compile what it gives. `state` has weights that are known before."""
    sources = SourceWeights()
    with ThreadPoolExecutor(1) as helper:
        copying = helper.submit(sources.add, state)  # a front end keeps only one core busy
        imported = imports()
        graph, signature = imported.graph, imported.signature
        signature = signature.with_guards([*signature.guards, *guards_of(graph)])
        executable = build(graph, imported.weights.__getitem__, options)
        copying.result()
    sources.add({**state, **imported.weights})  # together, to see which are tied
    return _program(Model(graph, signature, imported.assemble, sources, options), executable)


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
    model = read_model(path)
    options = replace(model.options, device=str(device), threads=threads, mesh=mesh, **changes)
    check_device(options)
    sources = model.weights
    prepare = cached(lambda name: sources.by_name[name].digest()) if share_weights else computed
    with blaming(path):
        options.check_patterns({node.origin.module for node in model.graph.nodes})
        executable = build(model.graph, sources.__getitem__, options, prepare)
    return _program(replace(model, options=options), executable)


def rebuilt(model: Model, prepare: Preparer = computed) -> Program:
    """Another program of a model that a front end has already given."""
    check_device(model.options)
    return _program(model, build(model.graph, model.weights.__getitem__, model.options, prepare))


@forks_delayed()
def build(
    graph: Graph, source: Reader, options: Options, prepare: Preparer = computed
) -> Executable:
    """Run the passes, and the back end of the device. `source` gives each weight by name."""

    def back_end(optimised: Graph, options: Options) -> Executable:
        if options.device == "cpu":
            target = chosen_target()
            return CpuExecutable(optimised, source, target, options, prepare, recall_kernel)
        device = open_device(options.device, options.mesh)
        from tilecast.backends.cuda.executable import CudaExecutable  # Triton is an extra

        return CudaExecutable(optimised, source, device, options, prepare)

    if options.mesh is None and options.device == "cpu":
        return in_slices(graph, lambda it: back_end(optimise(it, options.skipped_by), options))
    if options.mesh is None:
        return back_end(optimise(graph, options.skipped_by), options)
    if options.mesh._ranks is None:
        return MeshExecutable(graph, options.mesh, options, back_end)
    return RankExecutable(graph, source, options.mesh, options, back_end)


def check_device(options: Options) -> None:
    """Refuse a missing GPU or a bad TILECAST_TILE before any slow work."""
    if options.device == "cpu":
        chosen_target()
    else:
        open_device(options.device, options.mesh)


def _program(model: Model, executable: Executable) -> Program:
    """Skipping padding needs the mask to match the tokens, even if the model never checks that."""
    mask = model.options.mask
    ties = mask_ties(model.graph, mask) if model.options.skip_padding else {}
    guards = [
        Guard(
            minimum(from_atom(own) - size, size - from_atom(own)), f"{mask!r} to match its tokens"
        )
        for own, size in ties.items()
    ]
    has_history = any(isinstance(it.op, ops.History) for it in model.graph.inputs)
    signature = model.signature.with_guards([*model.signature.guards, *guards])
    return (Decoder if has_history else Program)(model, signature, executable, rebuilt)
