"""Runs torch.export, and reduces its result to ops that have a translation."""

import inspect
import io
import logging
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stderr,
    suppress,
)
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import torch
from torch._decomp import decomposition_table
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.fx import GraphModule, Node
from torch.fx.experimental import _config as shape_config
from torch.multiprocessing.reductions import StorageWeakRef

from tilecast.errors import ModelError, UnsupportedError, first_line
from tilecast.frontends.pytorch.aten import translation_of
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.fx import calls, is_in_place, is_structural, origin_of
from tilecast.frontends.pytorch.substitutes import Substitutes

# Export changes the state of the process, and swaps the module's own tensors for fake ones.
ONE_AT_A_TIME = threading.RLock()

_PLACES_SHOWN = 3
_SHORTCUTS_BELOW = "2.14"  # the first version of torch that they were not checked against


@contextmanager
def for_inference(module: torch.nn.Module) -> Iterator[None]:
    """No gradients, and no key/value cache: export cannot return transformers' cache objects."""
    with ExitStack() as restore, torch.no_grad():
        for part in module.modules():
            config: Any = getattr(part, "config", None)
            if getattr(config, "use_cache", False) is True:
                config.use_cache = False
                restore.callback(setattr, config, "use_cache", True)
        yield


def export(module: torch.nn.Module, example: Example) -> ExportedProgram:
    """Every size stays symbolic unless the model fixes it."""
    sizes = ShapesCollection()
    for tensor in example.tensors.values():
        sizes[tensor] = {axis: Dim.AUTO for axis, size in enumerate(tensor.shape) if size > 1}
    # "Size oblivious" records a guard where the model itself asks whether a size is 1, and only
    # there, instead of assuming that no size ever is.
    with ONE_AT_A_TIME, _quietly(), shape_config.patch(backed_size_oblivious=True):
        try:
            program = _trace(module, example, sizes)
            if _untranslated(program) or not _writes_only_to_temporaries(program):
                program = _decomposed(program)
        except Exception as error:
            problem = f"torch.export cannot trace {type(module).__name__}: {first_line(error)}"
            fix = "check that it runs on the example, and does not branch on the values of tensors"
            raise ModelError(problem, fix=fix) from error
    if missing := _untranslated(program):
        listed = "; ".join(f"{op} in {_some(places)}" for op, places in missing.items())
        raise UnsupportedError(f"unsupported ops: {listed}")
    return program


def _trace(module: torch.nn.Module, example: Example, sizes: ShapesCollection) -> ExportedProgram:
    trace = partial(torch.export.export, module, example.args, example.kwargs, dynamic_shapes=sizes)
    with _naming_every_keyword(module, example), Substitutes():
        if torch.__version__ < _SHORTCUTS_BELOW:
            with suppress(Exception):  # a fault of the model's own shows again below
                from tilecast.frontends.pytorch.shortcuts import shortcuts

                with shortcuts():
                    return trace()
        return trace()


def _naming_every_keyword(module: torch.nn.Module, example: Example) -> AbstractContextManager[Any]:
    """Export cannot give symbolic sizes to what lands in `**kwargs`, so show it parameters."""
    forward, signature = module.forward, inspect.signature(module.forward)
    named = {name: it for name, it in signature.parameters.items() if it.kind != it.VAR_KEYWORD}
    extra = [name for name in example.kwargs if name not in named]
    if not extra:
        return nullcontext()
    added = (inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in extra)
    spelled_out: Any = wraps(forward)(lambda *args, **kwargs: forward(*args, **kwargs))
    spelled_out.__signature__ = signature.replace(parameters=[*named.values(), *added])
    return patch.object(module, "forward", spelled_out)


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    """With no in-place ops, and with torch's own definition of those that have no translation."""
    for part in program.graph_module.modules():
        if isinstance(part, GraphModule):
            part.recompile()
    core = torch.export.default_decompositions().materialize()
    program = program.run_decompositions(_needed(core))
    left = {node.target for node in calls(program.graph_module) if not _is_handled(node)}
    if left and left <= decomposition_table.keys():
        # This wider table may lead to ops that are no use either. Then the first are reported.
        with suppress(Exception):
            further = program.run_decompositions(
                _needed({it: decomposition_table[it] for it in left} | core)
            )
            return program if _untranslated(further) else further
    return program


def _needed(decompositions: dict[Any, Any]) -> dict[Any, Any]:
    return {op: it for op, it in decompositions.items() if translation_of(op) is None}


def _is_handled(node: Node) -> bool:
    return is_structural(node) or translation_of(node.target) is not None


def _untranslated(program: ExportedProgram) -> dict[str, list[str]]:
    places = defaultdict(list)
    for node in calls(program.graph_module):
        if not _is_handled(node):
            places[str(node.target)].append(str(origin_of(node)) or "the model")
    return places


def _some(places: list[str]) -> str:
    places = list(dict.fromkeys(places))
    more = len(places) - _PLACES_SHOWN
    return ", ".join(places[:_PLACES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _writes_only_to_temporaries(program: ExportedProgram) -> bool:
    """Whether no in-place op can be seen through a view, so that each may just give a new value."""
    sharers = defaultdict(list)
    for node in program.graph.nodes:
        if (
            isinstance(tensor := node.meta.get("val"), torch.Tensor)
            and tensor.layout == torch.strided
        ):
            sharers[StorageWeakRef(tensor.untyped_storage())].append(node)
    turn = {node: at for at, node in enumerate(program.graph.nodes)}

    def is_seen(write: Node, earlier: list[Node]) -> bool:
        readers = (user for node in earlier if node is not write.args[0] for user in node.users)
        return earlier[0].op == "placeholder" or any(turn[it] > turn[write] for it in readers)

    nested = (node for node in calls(program.graph_module) if node.graph is not program.graph)
    return not any(map(is_in_place, nested)) and not any(
        is_in_place(node) and (at == 0 or is_seen(node, group[:at]))
        for group in sharers.values()
        for at, node in enumerate(group)
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """torch.export warns of each size that it fixes, and prints the partial graph on failure."""
    previous = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous)
