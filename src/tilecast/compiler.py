"""`compile`: from a model, through a front end, the passes and a back end, to a program."""

import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.backends.cpu.targets import chosen_target
from tilecast.errors import ModelError, OptionError
from tilecast.options import Options
from tilecast.passes.pipeline import optimise
from tilecast.runtime.model import ImportedModel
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
    imported = _import(model, inputs)
    graph, signature = imported.graph, imported.signature
    signature = signature.with_guards([*signature.guards, *guards_of(graph)])
    with ThreadPoolExecutor(1) as helper:
        sources = helper.submit(SourceWeights, imported.weights)
        executable = CpuExecutable(
            optimise(graph, options), imported.weights.__getitem__, target, options
        )
    return Program(graph, signature, imported.assemble, sources.result(), executable)


def _import(model: Any, inputs: Any) -> ImportedModel:
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from tilecast.frontends.pytorch.capture import import_module  # torch is an extra

        return import_module(model, inputs)
    raise ModelError(f"cannot compile a {type(model).__name__}", fix="pass a torch.nn.Module")
