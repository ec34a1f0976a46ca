"""Runs torch.export, and reduces its result to ops that have a translation."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from tilecast.errors import ModelError, UnsupportedError
from tilecast.frontends.pytorch.advice import export_failure, refuse_untraceable
from tilecast.frontends.pytorch.aten import translation_for, translation_of
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.fallback import can_fall_back
from tilecast.frontends.pytorch.fx import calls, has_complex, is_in_place, is_structural, origin_of
from tilecast.frontends.pytorch.internals import (
    FakeTensorMode,
    OpOverload,
    decomposition_table,
    pytree,
    shape_config,
)
from tilecast.frontends.pytorch.isolation import isolated
from tilecast.frontends.pytorch.randomness import is_draw, takes_generator
from tilecast.frontends.pytorch.replica import Replica, for_inference
from tilecast.frontends.pytorch.side_effects import SideEffects, side_effects_noted
from tilecast.frontends.pytorch.slicing import exact_slices
from tilecast.frontends.pytorch.specialising import methods_to_specialise, specialised
from tilecast.frontends.pytorch.stand_ins.installing import standing_in
from tilecast.frontends.pytorch.substitutes import Substitutes
from tilecast.frontends.pytorch.view_writes import mend_view_writes

_PLACES_SHOWN = 3
_FALL_BACK = "pass fallback=True to run them in torch"
_KEEP_THE_SHAPE = "their results have sizes from data; keep the shape, with torch.where"


def export(
    module: torch.nn.Module, example: Example, fallback: bool = False
) -> tuple[ExportedProgram, SideEffects]:
    """Every size stays symbolic unless the model fixes it. The module is left as it was."""
    refuse_untraceable(module)
    try:
        # "Size oblivious" records a guard where the model itself asks whether a size is 1, and only
        # there, instead of assuming that no size ever is.
        oblivious = shape_config.patch(backed_size_oblivious=True)
        with isolated(), oblivious, exact_slices(), torch.no_grad():
            program, effects = _persevering_trace(module, example)
            is_mended = mend_view_writes(program.graph_module)
            if is_mended or _untranslated(program) or not _writes_only_to_temporaries(program):
                program = _decomposed(program)
    except ModelError:
        raise
    except Exception as error:
        raise export_failure(module, example, error) from error
    hosted = {it for it in _untranslated(program) if fallback or _is_plain_draw(it)}
    if missing := [it for it in _untranslated(program) if not (it in hosted and can_fall_back(it))]:
        raise _unsupported(missing)
    return program, effects


def dry_run(module: torch.nn.Module, example: Example) -> Any:
    """The module's result with only shapes and types, for which no weight is read."""
    replica, mode = Replica(module).module, FakeTensorMode(allow_non_fake_inputs=True)
    try:
        with isolated(), for_inference(replica), standing_in(replica), mode:
            given = example.args, example.kwargs
            args, kwargs = pytree.tree_map_only(torch.Tensor, mode.from_tensor, given)
            return replica(*args, **kwargs)
    except Exception as error:
        raise export_failure(module, example, error) from error


def _persevering_trace(
    module: torch.nn.Module, example: Example
) -> tuple[ExportedProgram, SideEffects]:
    """Traces again while a failure names more methods of a size to specialise."""
    methods: set[str] = set()
    while True:
        try:
            with specialised(methods):
                return _trace(module, example)
        except Exception as error:
            if not (more := methods_to_specialise(error) - methods):
                raise
            methods |= more


def _trace(module: torch.nn.Module, example: Example) -> tuple[ExportedProgram, SideEffects]:
    sizes = ShapesCollection()
    for tensor in example.tensors.values():
        sizes[tensor] = {axis: Dim.AUTO for axis, size in enumerate(tensor.shape) if size > 1}
    replica = Replica(module)
    _name_every_keyword(replica.module, example)
    arguments = replica.module, example.args, example.kwargs
    with (
        for_inference(replica.module),
        standing_in(replica.module),
        side_effects_noted(replica) as effects,
        Substitutes(),
    ):
        return torch.export.export(*arguments, dynamic_shapes=sizes), effects


def _name_every_keyword(module: torch.nn.Module, example: Example) -> None:
    """Export cannot give symbolic sizes to what lands in `**kwargs`, so show it parameters."""
    forward, signature = module.forward, inspect.signature(module.forward)
    named = {name: it for name, it in signature.parameters.items() if it.kind != it.VAR_KEYWORD}
    extra = [name for name in example.kwargs if name not in named]
    if not extra:
        return
    added = (inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in extra)
    spelled_out: Any = wraps(forward)(lambda *args, **kwargs: forward(*args, **kwargs))
    spelled_out.__signature__ = signature.replace(parameters=[*named.values(), *added])
    module.forward = spelled_out


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    """With no in-place ops, and with torch's own definition of those that have no translation."""
    for part in program.graph_module.modules():
        if isinstance(part, GraphModule):
            part.recompile()
    core = torch.export.default_decompositions().materialize()
    program = program.run_decompositions(_needed(core))
    left = {node.target for node in _untranslated(program)}
    if left and left <= decomposition_table.keys():
        # This wider table may lead to ops that are no use either. Then the first are reported.
        with suppress(Exception):
            further = program.run_decompositions(
                _needed({it: decomposition_table[it] for it in left} | core)
            )
            return program if _untranslated(further) else further
    return program


def _needed(
    decompositions: dict[OpOverload, Callable[..., object]],
) -> dict[OpOverload, Callable[..., object]]:
    return {op: it for op, it in decompositions.items() if translation_of(op) is None}


def _is_plain_draw(node: Node) -> bool:
    """One that the check of a compile can repeat."""
    return is_draw(node.target) and takes_generator(node.target)


def _is_handled(node: Node) -> bool:
    return is_structural(node) or translation_for(node) is not None


def _untranslated(program: ExportedProgram) -> list[Node]:
    return [node for node in calls(program.graph_module) if not _is_handled(node)]


def _unsupported(nodes: list[Node]) -> UnsupportedError:
    places = defaultdict(list)
    for node in nodes:
        name = f"{node.target}{' of complex numbers' * has_complex(node)}"
        places[name].append(str(origin_of(node)) or "the model")
    listed = "; ".join(f"{op} in {_some(where)}" for op, where in places.items())
    is_from_data = any(node.meta.get("unbacked_bindings") for node in nodes)
    fix = _KEEP_THE_SHAPE if is_from_data else _FALL_BACK * all(map(can_fall_back, nodes))
    return UnsupportedError(f"unsupported ops: {listed}", fix=fix)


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
