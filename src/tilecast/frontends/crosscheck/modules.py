"""Which values of a graph are the results of its modules, and which of those goes wrong first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

from tilecast.frontends.crosscheck.probes import Probe
from tilecast.frontends.crosscheck.trial import Trial
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Value
from tilecast.runtime.module import ImportedModel


def enclosing(module: str) -> list[str]:
    """The module, then each that contains it, short of the model."""
    return [*accumulate(module.split("."), "{}.{}".format)][::-1] if module else []


def left_between(producer: str, reader: str) -> list[str]:
    return [module for module in enclosing(producer) if module not in enclosing(reader)]


def results_of_modules(graph: Graph) -> dict[Value, list[str]]:
    """For each value, the modules that it is made in and read outside of, innermost first."""
    reads = [(operand, node.origin.module) for node in graph.nodes for operand in node.operands]
    leaving: dict[Value, list[str]] = defaultdict(list)
    for value, reader in (*reads, *((output, "") for output in graph.outputs)):
        if value.operands:
            left = left_between(value.node.origin.module, reader)
            leaving[value] = max(leaving[value], left, key=len)
    return leaving


def first_divergence(
    model: ImportedModel, probe: Probe, returned: Mapping[str, Sequence[Array]]
) -> str | None:
    """The first module to give a value that is none of those it `returned` in the source."""
    leaving = {value: names for value, names in results_of_modules(model.graph).items() if names}
    values = sorted(leaving, key=lambda it: it.node.birth)
    if not values:
        return None
    trial = Trial(model, probe, values)
    shapes = defaultdict(set)
    for value, array in zip(values, trial.arrays, strict=True):
        for name in leaving[value]:
            shapes[name].add(array.shape)
    for position, (value, array) in enumerate(zip(values, trial.arrays, strict=True)):
        for name in filter(returned.get, leaving[value]):
            alike = [it for it in returned[name] if it.shape == array.shape]
            # A value may also leave by other ways than being returned.
            is_misshapen = shapes[name].isdisjoint(it.shape for it in returned[name])
            if is_misshapen or (alike and all(trial.gap(position, it) for it in alike)):
                return name
    return None
