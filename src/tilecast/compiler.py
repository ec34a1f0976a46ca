"""`compile`: from a model, through a front end, the passes and a back end, to a program."""

import gc
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.backends.cpu.targets import chosen_target
from tilecast.errors import ModelError, OptionError
from tilecast.options import Options
from tilecast.passes.pipeline import optimise
from tilecast.runtime.program import Program
from tilecast.runtime.signature import guards_of
from tilecast.runtime.weights import SourceWeights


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

    sources = SourceWeights()
    with _collector_paused(), ThreadPoolExecutor(1) as helper:
        copying = helper.submit(sources.add, state_of(model))  # export keeps only one core busy
        imported = import_module(model, inputs)
        graph, signature = imported.graph, imported.signature
        signature = signature.with_guards([*signature.guards, *guards_of(graph)])
        executable = CpuExecutable(
            optimise(graph, options), imported.weights.__getitem__, target, options
        )
        copying.result()
    sources.add(imported.weights)
    return Program(graph, signature, imported.assemble, sources, executable)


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
