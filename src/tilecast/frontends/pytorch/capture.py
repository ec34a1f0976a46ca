"""Captures a module for as many sizes as is safe.

Export sees one example, in which a batch or length of 1 was doubled. Where the model asked whether
a size is 1, the traced path may or may not be right for 1 too. That is settled by running both.
"""

from contextlib import AbstractContextManager, nullcontext, suppress

import numpy as np
import torch

from tilecast.errors import InputError, ModelError, ShapeError, UnsupportedError
from tilecast.frontends.crosscheck.check import cross_check
from tilecast.frontends.crosscheck.probes import Probe, Probes, ProbeSizes
from tilecast.frontends.pytorch.advice import described
from tilecast.frontends.pytorch.eager import EagerSource, eager
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.export import export
from tilecast.frontends.pytorch.fallback import draws_in
from tilecast.frontends.pytorch.importer import translate
from tilecast.frontends.pytorch.mapped import weight_of
from tilecast.frontends.pytorch.randomness import SameDraws, takes_generator
from tilecast.frontends.pytorch.size_one import admit_ones, gives
from tilecast.frontends.pytorch.state import refuse_state
from tilecast.ir.dtypes import Array
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.tensors import is_tensor


def state_of(module: torch.nn.Module) -> dict[str, Array]:
    """The tensors of its `state_dict`, uncopied. The importer refuses any it needs that are not."""
    try:
        tensors = module.state_dict(keep_vars=True)
    except Exception as error:  # whatever the user's code raises
        raise ModelError(f"the model's state_dict fails: {described(error)}") from error
    state = {}
    for name, tensor in tensors.items():
        with suppress(InputError):
            if is_tensor(tensor) and not torch.nn.parameter.is_lazy(tensor):
                state[name] = weight_of(tensor, name)
    return state


def import_module(
    module: torch.nn.Module,
    inputs: object,
    check: str = "warn",
    *,
    hooks_may_record: bool = True,
    fallback: bool = False,
) -> ImportedModel:
    """`check` and `fallback` are as in `compile`, and `hooks_may_record` as in `capture`."""
    example = Example.of(module, inputs)
    attempts = {_shapes(it): it for it in map(example.tiled, (2, 1, 0))}
    with eager(module) as run:
        source = EagerSource(run, example)
        for traced in attempts.values():
            try:
                model, sizes = capture(
                    module, traced, hooks_may_record=hooks_may_record, fallback=fallback
                )
                if can_be_tried := all(map(takes_generator, draws_in(model.graph))):
                    with _drawing_alike(model):
                        model = admit_ones(model, source, sizes, example.arrays)
                model.signature.bind(example.args, example.kwargs)
                break
            except (InputError, ModelError, ShapeError):
                if _shapes(traced) == _shapes(example):
                    raise  # before that, a 1 may be there to broadcast, or be treated specially
        if check != "off" and can_be_tried:
            with _drawing_alike(model):
                cross_check(model, source, example.arrays, check)
    return model


def capture(
    module: torch.nn.Module,
    example: Example,
    *,
    hooks_may_record: bool = True,
    fallback: bool = False,
) -> tuple[ImportedModel, ProbeSizes]:
    """The model as export sees it, and the value that each size symbol has in the example.

    A program runs no hooks, so one that keeps tensors is refused unless `hooks_may_record`.
    """
    program, effects = export(module, example, fallback)
    if effects.recorded and not hooks_may_record:
        raise recording_hook(effects.recorded[0])
    model, sizes = translate(program, example, module)
    if effects.assigned or effects.outside:
        probes = Probes(model, example.arrays)
        small = probes.shrunk(sizes)
        plain = probes.from_example(small)
        other = probes.random(small) or Probe([np.roll(array, 1) for array in plain.arrays], small)
        refuse_state(module, effects, [example.with_arrays(it.arrays) for it in (other, plain)])
    return model, sizes


def recording_hook(module_name: str) -> UnsupportedError:
    problem = "a hook keeps something from each call, and a program runs no Python"
    fix = "remove it, or use output_hidden_states=True to see the layers' results"
    return UnsupportedError(problem, at=module_name, fix=fix)


def agrees(module: torch.nn.Module, model: ImportedModel, example: Example) -> bool:
    """Whether the graph takes these inputs, and gives what the module gives."""
    with eager(module) as run, _drawing_alike(model):
        try:
            call, expected = model.signature.bind(example.args, example.kwargs), run(example)
        except Exception:  # whichever of the two failed, the traced path does not cover this size
            return False
        probe = Probe(call.arrays, dict(call.sizes))
        return gives(model, EagerSource(run, example), probe, expected)


def _drawing_alike(model: ImportedModel) -> AbstractContextManager[object]:
    return SameDraws() if draws_in(model.graph) else nullcontext()


def _shapes(example: Example) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape for tensor in example.tensors.values())
