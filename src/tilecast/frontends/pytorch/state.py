"""Refuses a module whose result depends on its earlier calls, which a program's never does.

Many modules write to themselves harmlessly: they memoise a table, count calls or keep attention
weights to look at. So one that writes anything is called several times, to see whether it matters.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from tilecast.errors import ModelError
from tilecast.frontends.pytorch.eager import Eager, eager
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.internals import pytree
from tilecast.frontends.pytorch.side_effects import Attribute, SideEffects

PASS_THE_STATE = "take the state as an input, and return the new one"
_NAMES_SHOWN = 3
_MUCH_LATER = 1_000_003  # calls; a prime, so that a counter ends up off any period


def refuse_state(module: torch.nn.Module, effects: SideEffects, probes: Sequence[Example]) -> None:
    fresh = []
    for probe in probes:
        with suppress(Exception), eager(module) as run:  # a probe may make no sense to the model
            fresh.append((probe, _leaves(run(probe))))
    with eager(module) as used:
        for turn, (probe, expected) in enumerate([*fresh, *fresh[:1] * 2]):
            before = {it: _value(used, it) for it in effects.assigned}
            if not _gives(used, probe, expected):
                culprits = [it for it in before if _matters(module, it, used, probe, expected)]
                names = [*map(str, culprits or effects.assigned), *effects.outside]
                raise keeps_state([*dict.fromkeys(names)], PASS_THE_STATE)
            if turn == len(fresh):
                _advance_counters(used, before)


def keeps_state(names: Sequence[str], fix: str) -> ModelError:
    more = len(names) - _NAMES_SHOWN
    listed = ", ".join(map(repr, names[:_NAMES_SHOWN])) + f" and {more} more" * (more > 0)
    return ModelError(f"the model keeps state between calls, in {listed}", fix=fix)


def _advance_counters(used: Eager, before: dict[Attribute, object]) -> None:
    """A count of calls may begin to matter only after many."""
    for attribute, old in before.items():
        if type(new := _value(used, attribute)) is type(old) is int and new != old:
            _assign(used, attribute, new + _MUCH_LATER * (new - old))


def _matters(
    module: torch.nn.Module, attribute: Attribute, used: Eager, probe: Example, expected: list[Any]
) -> bool:
    with eager(module) as run:
        _assign(run, attribute, _value(used, attribute))
        return not _gives(run, probe, expected)


def _value(run: Eager, attribute: Attribute) -> object:
    return getattr(run.module.get_submodule(attribute.module), attribute.name, None)


def _assign(run: Eager, attribute: Attribute, value: object) -> None:
    setattr(run.module.get_submodule(attribute.module), attribute.name, value)


def _gives(run: Eager, probe: Example, expected: list[Any]) -> bool:
    """Torch repeats itself exactly, but for kernels that go by the alignment of memory."""
    try:
        for actual, leaf in zip(_leaves(run(probe)), expected, strict=True):
            if torch.is_tensor(leaf) and leaf.is_floating_point() and leaf.numel():
                noise = 1e-6 * float(leaf.nan_to_num(0, 0, 0).abs().double().mean())
                torch.testing.assert_close(actual, leaf, rtol=1e-6, atol=noise, equal_nan=True)
            elif not (torch.equal(actual, leaf) if torch.is_tensor(leaf) else actual == leaf):
                return False
    except Exception:  # it differs, or fails where a first call does not
        return False
    return True


def _leaves(result: object) -> list[Any]:
    return [it.clone() if torch.is_tensor(it) else it for it in pytree.tree_leaves(result)]
