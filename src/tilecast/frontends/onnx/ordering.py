"""Finds the nodes of a graph that its outputs need, in an order in which they can run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx

from tilecast.errors import ModelError

Body = onnx.GraphProto | onnx.FunctionProto


@dataclass(frozen=True)
class Schedule:
    nodes: list[onnx.NodeProto]
    outputs: list[str]
    read: set[str]  # by those nodes, by their subgraphs, or as an output
    outer: set[str]  # those of `read` that it takes from the graphs around it


def schedule_of(body: Body, outputs: list[str] | None = None) -> Schedule:
    """For all outputs, or for those named. The file's own order is kept, as far as it works."""
    nodes, outputs = list(body.node), outputs or _names(body.output)
    makers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, number) != number:
                raise ModelError(f"two nodes give the value {name!r}")
    read, pending, reads = {*outputs} - {""}, [*outputs], dict[int, list[str]]()
    while pending:
        if (number := makers.get(pending.pop(), -1)) >= 0 and number not in reads:
            reads[number] = [*_reads_of(nodes[number])]
            pending += reads[number]
            read.update(reads[number])
    needs = {at: [makers[name] for name in names if name in makers] for at, names in reads.items()}
    given = {*_names(body.input), *(tensor.name for tensor in getattr(body, "initializer", ()))}
    return Schedule([*_in_order(nodes, needs)], outputs, read, read - makers.keys() - given)


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _names(slots: Sequence[str] | Sequence[onnx.ValueInfoProto]) -> list[str]:
    return [slot.name if isinstance(slot, onnx.ValueInfoProto) else slot for slot in slots]


def _reads_of(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in subgraphs_of(node):
        yield from sorted(schedule_of(graph).outer)


def _in_order(nodes: list[onnx.NodeProto], needs: dict[int, list[int]]) -> Iterator[onnx.NodeProto]:
    is_done: dict[int, bool] = {}  # False while a node waits for what it needs
    stack = sorted(needs, reverse=True)
    while stack:
        number = stack[-1]
        if number not in is_done:
            is_done[number] = False
            if any(is_done.get(other) is False for other in needs[number]):
                node = nodes[number]
                problem = f"the graph has a cycle through the {node.op_type} that gives"
                raise ModelError(f"{problem} {next(filter(None, node.output))!r}")
            stack += (other for other in needs[number] if other not in is_done)
        elif not is_done[stack.pop()]:
            is_done[number] = True
            yield nodes[number]
