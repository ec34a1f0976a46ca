"""The check of each compile: the captured graph must give what the model gives."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tilecast.errors import InputError, MismatchWarning, ModelError
from tilecast.frontends.crosscheck.modules import first_divergence
from tilecast.frontends.crosscheck.probes import Probe, Probes
from tilecast.frontends.crosscheck.trial import Reference, TooManyTurns, Trial
from tilecast.ir.dtypes import Array
from tilecast.runtime.module import ImportedModel

# In estimated seconds of NumPy.
_BUDGET = 0.6  # for all probes; the first may pass it
_MOST_FOR_A_WARNING = 10.0  # for the first, which the model may not let be made small
_PER_WEIGHT_BYTE = 2e-10
_PER_NODE = 1e-4
_PACKAGE = str(Path(__file__).parents[2])


def cross_check(
    model: ImportedModel, source: Reference, example: Sequence[Array], mode: str
) -> None:
    """`mode` is "warn" or "error". `example` has an array for each of the graph's inputs."""
    for probe in _affordable(model, Probes(model, example), mode):
        if difference := _difference(model, source, probe):
            _report(model, source, probe, difference, mode)
            return


def _affordable(model: ImportedModel, probes: Probes, mode: str) -> Iterator[Probe]:
    """Two shapes with two kinds of values, of which the first two probes cover them all.

    Whoever asks for an error gets every probe, whatever it costs.
    """
    first = probes.shrunk(probes.example_sizes)
    second = probes.changed(first)
    order = [(first, probes.random), (second, probes.from_example)]
    if second != first:
        order += [(first, probes.from_example), (second, probes.random)]
    at_any_size = _PER_WEIGHT_BYTE * sum(it.nbytes for it in model.weights.values())
    at_any_size += _PER_NODE * len(model.graph.nodes)
    spent = 0.0
    for sizes, make in order:
        cost = probes.cost.seconds(sizes) + at_any_size
        is_affordable = spent + cost <= (_BUDGET if spent else _MOST_FOR_A_WARNING)
        if (is_affordable or mode == "error") and (probe := make(sizes)):
            spent += cost
            yield probe


def _difference(model: ImportedModel, source: Reference, probe: Probe) -> str:
    """Empty too if either refuses the probe, whose values may make no sense to the model."""
    with suppress(InputError, TooManyTurns, MemoryError):
        trial = Trial(model, probe)  # first, since the source could not be stopped in a loop
        try:
            expected = source.result(probe.arrays)
        except Exception:
            return ""
        return trial.difference(source, expected)
    return ""


def _report(
    model: ImportedModel, source: Reference, probe: Probe, difference: str, mode: str
) -> None:
    place = ""
    with suppress(Exception):  # the mismatch must be told even if it cannot be placed
        module = first_divergence(model, probe, source.module_results(probe.arrays))
        place = f"the first module that diverges is {module}" if module else "no submodule diverges"
    named = zip(model.signature.tensors, probe.arrays, strict=True)
    shapes = ", ".join(f"{name!r} of shape {list(array.shape)}" for name, array in [*named][:4])
    values = "random values" if probe.is_random else "the example's values"
    problem = f"the captured graph differs from the model: {difference}, on {values} for {shapes}"
    problem = ", and ".join(filter(None, [problem, place]))
    fix = "rewrite that part, or pass check='off' if the difference does no harm"
    if mode == "error":
        raise ModelError(problem, fix=fix)
    warnings.warn(f"{problem}; {fix}", MismatchWarning, stacklevel=_depth_of_caller())


def _depth_of_caller() -> int:
    """How far up the stack the user's own code is."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals["__name__"] == "contextlib"
    ):
        frame, depth = frame.f_back, depth + 1
    return depth
