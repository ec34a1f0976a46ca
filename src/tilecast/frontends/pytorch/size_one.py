"""Lets sizes be 1 where a trial run shows that the traced path is right for that too.

Where a model asks whether a size is 1, export leaves a guard that excludes it. Mostly the question
only picks a quicker way to the same result.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilecast.frontends.crosscheck.probes import Probe, Probes, ProbeSizes
from tilecast.frontends.crosscheck.trial import Reference, Trial
from tilecast.ir.dtypes import Array
from tilecast.ir.sizes import (
    Symbol,
    at_most,
    evaluate,
    from_atom,
    maximum,
    minimum,
    substitute,
    symbols_in,
)
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Guard
from tilecast.runtime.tensors import is_torch

_TRIAL_SIZE = 16  # other sizes are cut to this while one is tried at 1, to keep that quick


def admit_ones(
    model: ImportedModel, source: Reference, traced: ProbeSizes, example: Sequence[Array]
) -> ImportedModel:
    """`traced` are the sizes that export saw. `example` may have 1 where those have 2."""
    own = dict(model.signature.with_guards([]).sizes_for(tuple(it.shape for it in example)))
    ones: ProbeSizes = {}
    for unknown in (it for it in traced if it.low <= 1):
        guards = model.signature.guards
        trial = own if own[unknown] == 1 else _trial_sizes(guards, traced, unknown)
        if not (doubts := [it for it in guards if _excludes_one(it, unknown, trial)]):
            continue
        guards = [_admitting(it, trial) if it in doubts else it for it in guards]
        admitted = replace(model, signature=model.signature.with_guards(guards))
        # Other sizes of 1 could hide a difference, or make one.
        doubted = {it: trial[it] for it in symbols_in(*(guard.margin for guard in doubts))}
        cases = [trial, traced | doubted, trial | ones]
        probes = Probes(admitted, example)
        small = (probes.shrunk(case, frozenset(doubted)) for case in cases if probes.takes(case))
        distinct = {frozenset(it.items()): it for it in small}.values()
        if distinct and all(_is_right_at(it, admitted, source, probes) for it in distinct):
            model, ones[unknown] = admitted, 1
    return model


def gives(model: ImportedModel, source: Reference, probe: Probe, expected: object) -> bool:
    try:
        return not Trial(model, probe).difference(source, expected)
    except Exception:  # the traced path does not cover this size
        return False


def _is_right_at(
    sizes: ProbeSizes, model: ImportedModel, source: Reference, probes: Probes
) -> bool:
    """On random values if they suit the model: zeros give the same result down any path."""
    for probe in filter(None, [probes.random(sizes), probes.from_example(sizes)]):
        try:
            expected = source.result(probe.arrays)
        except Exception:
            continue
        if not gives(model, source, probe, expected):
            return False
        if not (probe.is_random and _has_nan(source.flatten(expected)[0])):
            return True
    return False


def _has_nan(leaves: Sequence[Any]) -> bool:
    return any(is_torch(leaf) and leaf.isnan().any() for leaf in leaves)


def _trial_sizes(guards: Sequence[Guard], traced: ProbeSizes, unknown: Symbol) -> ProbeSizes:
    """With `unknown` at 1, and the others small unless a guard cares."""
    small = {it: min(size, max(it.low, _TRIAL_SIZE)) for it, size in traced.items()} | {unknown: 1}
    large = traced | {unknown: 1}
    others = (guard.margin for guard in guards if symbols_in(guard.margin) != {unknown})
    is_free = all(evaluate(it, sizes) >= 0 for it in others for sizes in (small, large))
    return small if is_free else large


def _excludes_one(guard: Guard, unknown: Symbol, trial: ProbeSizes) -> bool:
    """Whether it would hold if only `unknown` were 2."""
    return evaluate(guard.margin, trial) < 0 <= evaluate(guard.margin, trial | {unknown: 2})


def _admitting(guard: Guard, trial: ProbeSizes) -> Guard:
    """The guard, with an exception for exactly the sizes that its symbols have in the trial."""
    unknown, *others = symbols = symbols_in(guard.margin)
    if others:
        excesses = (from_atom(symbol) - trial[symbol] for symbol in symbols)
        is_trial = sum(minimum(it, -it) for it in excesses)
        return Guard(maximum(guard.margin, is_trial), guard.requirement)
    from_two = substitute(guard.margin, {unknown: from_atom(replace(unknown, low=2))})
    margin = 0 if at_most(0, from_two) else maximum(guard.margin, 1 - from_atom(unknown))
    return Guard(margin, f"{guard.requirement}, or 1")
