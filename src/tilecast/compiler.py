"""`compile` and `load`: from a model, through the passes and a back end, to a program."""

import difflib
import gc
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.backends.cpu.recall import recall_kernel
from tilecast.backends.cpu.targets import chosen_target
from tilecast.errors import ModelError, OptionError
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import from_atom, minimum
from tilecast.options import Options, covers
from tilecast.passes.padding.mask import mask_ties
from tilecast.passes.pipeline import optimise
from tilecast.runtime.files import PathLike
from tilecast.runtime.model import Model
from tilecast.runtime.program import Program
from tilecast.runtime.signature import Guard, guards_of
from tilecast.runtime.sources import SourceWeights
from tilecast.runtime.tcast.file import blaming, read_model
from tilecast.runtime.weights import cached, computed


def compile(
    model: Any,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    device: str = "cpu",
    precision: str | Mapping[str, str] = "float32",
    skip_padding: bool = False,
    mesh: None = None,
    threads: int | None = None,
    *,
    mask: str = "attention_mask",
) -> Program:
    """Compile a `torch.nn.Module` to native code.

    `inputs` is one example of the arguments: a tuple by position, or a mapping by keyword. The
    program also takes other batch sizes and lengths. It keeps its own copy of the weights.

    `precision` is "float32" or "16bit", or maps module name patterns to those. `skip_padding` does
    no work at the positions that the input named `mask` hides. `threads` defaults to the cores that
    this process may use.
    """
    if mesh is not None:
        raise OptionError("meshes are not available in this version")
    options = Options(str(device), precision, skip_padding, mask, threads)
    target = chosen_target()
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        raise ModelError(f"cannot compile a {type(model).__name__}", fix="pass a torch.nn.Module")
    from tilecast.frontends.pytorch.capture import import_module, state_of  # torch is an extra

    sources, state = SourceWeights(), state_of(model)
    with _collector_paused(), ThreadPoolExecutor(1) as helper:
        copying = helper.submit(sources.add, state)  # export keeps only one core busy
        imported = import_module(model, inputs)
        graph, signature = imported.graph, imported.signature
        signature = signature.with_guards([*signature.guards, *guards_of(graph)])
        _check_patterns(graph, options)
        executable = CpuExecutable(
            optimise(graph, options), imported.weights.__getitem__, target, options
        )
        copying.result()
    sources.add({**state, **imported.weights})  # together, to see which are tied
    return _program(Model(graph, signature, imported.assemble, sources, options), executable)


def load(
    path: PathLike,
    *,
    precision: str | Mapping[str, str] | None = None,
    skip_padding: bool | None = None,
    threads: int | None = None,
    share_weights: bool = True,
) -> Program:
    """Open a file that `Program.save` wrote, on any CPU, and with or without torch.

    `precision` and `skip_padding` default to those of the saved program. With `share_weights`,
    converted weights are mapped from the cache: that is quick, and processes share the memory.
    """
    given: dict[str, Any] = {"precision": precision, "skip_padding": skip_padding}
    changes = {name: value for name, value in given.items() if value is not None}
    with _collector_paused():
        model = read_model(path)
        options, sources = replace(model.options, threads=threads, **changes), model.weights
        prepare = cached(lambda name: sources.by_name[name].digest()) if share_weights else computed
        with blaming(path):
            _check_patterns(model.graph, options)
            graph = optimise(model.graph, options)
            executable = CpuExecutable(
                graph, sources.__getitem__, chosen_target(), options, prepare, recall_kernel
            )
    return _program(replace(model, options=options), executable)


def _program(model: Model, executable: CpuExecutable) -> Program:
    """Skipping padding needs the mask to match the tokens, even if the model never checks that."""
    mask = model.options.mask
    ties = mask_ties(model.graph, mask) if model.options.skip_padding else {}
    guards = [
        Guard(
            minimum(from_atom(own) - size, size - from_atom(own)), f"{mask!r} to match its tokens"
        )
        for own, size in ties.items()
    ]
    return Program(
        model, model.signature.with_guards([*model.signature.guards, *guards]), executable
    )


def _check_patterns(graph: Graph, options: Options) -> None:
    """A misspelt pattern would silently leave its modules at another precision."""
    modules = {node.origin.module for node in graph.nodes}
    for pattern in options.precisions:
        if pattern != "*" and not any(covers(pattern, module) for module in modules):
            close = difflib.get_close_matches(pattern, modules, 1)
            fix = f"did you mean {close[0]!r}?" if close else "use the names of `named_modules()`"
            raise OptionError(f"the precision pattern {pattern!r} covers no module", fix=fix)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Export makes millions of objects that live on, and collecting takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
