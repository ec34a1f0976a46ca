"""The text form of a graph, for people to read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tilecast.ir.graph import Graph, Node, Value
from tilecast.ir.ops import Constant, Fused, Input
from tilecast.ir.ops.host import runs_on_host

# The op's name or the result's type already says these.
_IMPLIED = ("function", "dtype", "shape")


def format_graph(graph: Graph, origins: bool = True) -> str:
    return "\n".join(_lines(graph, origins))


def work_of(step: Node) -> str:
    """What a fused node computes, in a few words."""
    assert isinstance(step.op, Fused)
    return summarise(step.op.body)


def summarise(body: Graph) -> str:
    """The ops of a kernel's body, each named once."""
    names = [node.op.name for node in body.nodes if node.operands]
    if runs_on_host(body):
        return f"{body.outputs[0].op.name} (host step)"
    return (
        " ".join(dict.fromkeys(it for it in names if it not in ("reshape", "broadcast"))) or "fill"
    )


def describe(step: Node) -> str:
    """One line for a fused node: its work, its results, and where that is in the model."""
    place = f"  # {step.origin}" if str(step.origin) else ""
    return f"{work_of(step)} -> {', '.join(str(result.type) for result in step.results)}{place}"


def _lines(graph: Graph, origins: bool) -> Iterator[str]:
    names: dict[Value, str] = {}
    for parameter in graph.inputs:
        assert isinstance(parameter.op, Input)
        names[parameter] = f"%{parameter.op.label}"
    yield f"graph({', '.join(f'{names[value]}: {value.type}' for value in graph.inputs)}):"

    count = 0
    for node in graph.nodes:
        if isinstance(node.op, Constant):
            names[node.result] = f"{node.op.dtype.name}({node.op.value!r})"
        elif not isinstance(node.op, Input):
            for result in node.results:
                names[result], count = f"%t{count}", count + 1
            yield from (f"  {line}" for line in _node_lines(node, names, origins))
    if graph.effects:
        yield f"  effects {', '.join(names[effect] for effect in graph.effects)}"
    yield f"  return {', '.join(names[output] for output in graph.outputs)}"


def _node_lines(node: Node, names: dict[Value, str], origins: bool) -> Iterator[str]:
    attributes, regions = node.op.attributes(), node.op.regions
    arguments = [names[operand] for operand in node.operands] + [
        f"{name}={_format_attribute(it)}"
        for name, it in attributes.items()
        if name not in _IMPLIED and not (regions and it in (regions, *regions))
    ]
    results = ", ".join(f"{names[result]}: {result.type}" for result in node.results)
    comment = f"  # {node.origin}" if origins and str(node.origin) else ""
    yield f"{results} = {node.op.name}({', '.join(arguments)}){comment}"
    for region in regions:
        yield from (f"  {line}" for line in _lines(region, origins=False))


def _format_attribute(attribute: Any) -> str:
    return attribute.name if isinstance(attribute, np.dtype) else repr(attribute)
