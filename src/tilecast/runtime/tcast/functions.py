"""One function of a module as JSON: its graph, what it takes, and the structure of its result."""

from collections.abc import Sequence
from typing import Any

from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Graph, Value
from tilecast.ir.sizes import as_symbol, symbols_in
from tilecast.runtime.module import Function
from tilecast.runtime.remembered import remembered
from tilecast.runtime.signature import Signature
from tilecast.runtime.tcast.graphs import read_graph, write_graph
from tilecast.runtime.tcast.results import read_result, write_result
from tilecast.runtime.tcast.signatures import read_signature, write_signature
from tilecast.runtime.tcast.values import expect


def write_function(function: Function) -> dict[str, Any]:
    return {
        "graph": write_graph(function.graph),
        "signature": write_signature(function.signature),
        "result": write_result(function.assemble, len(function.graph.outputs)),
    }


def read_function(data: Any, key: tuple[object, ...] | None = None) -> Function:
    """With a `key` that stands for the data, the cache saves reading and checking it again."""

    def read() -> tuple[Graph, Signature]:
        graph = read_graph(data["graph"])
        signature = read_signature(data["signature"], graph)
        given = len(signature.tensors)
        _check_state(graph.inputs[:given], graph.inputs[given:])
        return graph, signature

    graph, signature = remembered(key, read, lambda parts: parts[:1]) if key else read()
    return Function(graph, signature, read_result(data["result"], len(graph.outputs)))


def _check_state(given: Sequence[Value], declared: Sequence[Value]) -> None:
    """The runtime makes these inputs from their types, and kernels rely on those."""
    expect(all(type(it.op) in (ops.Input, ops.State) for it in given), "state is given by name")
    known = symbols_in(*(size for value in given for size in value.shape))
    tables = {op.label: op for it in declared if isinstance(op := it.op, ops.BlockTable)}
    capacities: dict[str, Any] = {}
    for op in (value.op for value in declared):
        match op:
            case ops.BlockTable(_, dtype, (batch, pages)):
                fits = dtype == I64 and symbols_in(batch, pages) <= known
            case ops.Spans(_, dtype, (batch, 2), table, length, added) if table in tables:
                fits = (dtype, batch) == (I64, tables[table].shape[0])
                fits = fits and symbols_in(length, added) <= known
                fits = fits and (not isinstance(op, ops.WindowSpans) or op.window > 0)
            case ops.Pages(_, _, (pages, *page), table) if table in tables:
                count = as_symbol(pages)
                is_own = count and count not in known and (count.low, count.high) == (1, None)
                fits = bool(is_own) and not symbols_in(*page)
                fits = fits and capacities.setdefault(table, count) == count
            case _:
                fits = False
        expect(fits, f"the state {op.name} is not as a KV cache gives it")
    labels = {op.label for value in declared if isinstance(op := value.op, ops.Slot)}
    are_apart = len(labels) == len(declared) and len({*capacities.values()}) == len(capacities)
    expect(are_apart, "two parts of the state have one name")
