"""A graph as JSON. Reading builds it op by op, so that every type rule is applied again."""

import re
from collections.abc import Mapping
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tilecast.errors import UnsupportedError
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Op, Origin, Value, decomposed, originating_from
from tilecast.ir.ops.sources import is_position
from tilecast.ir.sizes import Symbol, as_symbol, symbols_in
from tilecast.runtime.tcast.op_table import STORED_NAMES, STORED_OPS
from tilecast.runtime.tcast.values import expect, list_of, read_value, typed, write_value
from tilecast.runtime.trees import DEEPEST_NESTING

MOST_NODES = 1_000_000
MOST_AXES = 64  # as in NumPy
_POSITIONS = {f"#{axis}": Symbol(f"#{axis}") for axis in range(MOST_AXES)}
_KERNELS_OWN_NAME = re.compile(r"(#|axis |index |pick ).*")


def write_graph(graph: Graph) -> dict[str, Any]:
    symbols = sorted((symbol for symbol in graph.symbols if not is_position(symbol)), key=str)
    bounds = {symbol.name: [symbol.low, write_value(symbol.high)] for symbol in symbols}
    return {"symbols": bounds, **_write_nodes(decomposed(graph))}


def read_graph(data: Any) -> Graph:
    symbols = {name: _read_symbol(name, *bounds) for name, bounds in data["symbols"].items()}
    graph = _read_nodes(data, symbols, DEEPEST_NESTING)
    _check_sizes(graph)
    return graph


def _write_nodes(graph: Graph) -> dict[str, Any]:
    """A value is its number, counting every result of every node in order."""
    results = (result for node in graph.nodes for result in node.results)
    numbers = {value: number for number, value in enumerate(results)}
    nodes = []
    for node in graph.nodes:
        if (name := STORED_NAMES.get(type(node.op))) is None:
            raise UnsupportedError(f"a file cannot hold the op {node.op.name}", at=node.origin)
        names = STORED_OPS[name].python_names
        attributes = {field: _write_attribute(getattr(node.op, it)) for field, it in names.items()}
        operands = [numbers[operand] for operand in node.operands]
        nodes.append([name, attributes, operands, node.origin.module, node.origin.line])
    return {
        "nodes": nodes,
        "inputs": [numbers[value] for value in graph.inputs],
        "outputs": [numbers[value] for value in graph.outputs],
        "effects": [numbers[value] for value in graph.effects],
    }


def _write_attribute(attribute: Any) -> Any:
    if isinstance(attribute, Graph):
        return {"region": _write_nodes(attribute)}
    if isinstance(attribute, tuple) and any(isinstance(it, Graph) for it in attribute):
        return {"regions": [*map(_write_nodes, attribute)]}
    return write_value(attribute)


def _read_nodes(data: Any, symbols: Mapping[str, Symbol], depth: int) -> Graph:
    expect(len(data["nodes"]) <= MOST_NODES, f"the graph has over {MOST_NODES:,} nodes")
    values: list[Value] = []
    known_ops: dict[str, Op] = {}  # layers repeat theirs

    def picked(numbers: Any) -> tuple[Value, ...]:
        expect(all(0 <= it < len(values) for it in list_of(numbers, int)), "a value is undefined")
        return tuple(values[number] for number in numbers)

    for name, attributes, operands, module, line in data["nodes"]:
        if (key := repr((name, attributes))) not in known_ops:
            known_ops[key] = _read_op(name, attributes, symbols, depth)
        with originating_from(Origin(typed(module, str), typed(line, str))):
            results = known_ops[key].apply(*picked(operands))
        for result in results:
            _check_result(result)
        values += results
    effects = picked(data.get("effects", []))  # format 1 has none
    expect(
        [*effects] == sorted({*effects}, key=lambda it: it.node.birth), "effects are out of order"
    )
    graph = Graph(picked(data["inputs"]), picked(data["outputs"]), effects)
    declared = [node.result for node in graph.nodes if isinstance(node.op, ops.Input)]
    expect(len(declared) == len(graph.inputs) and {*declared} == {*graph.inputs}, "bad inputs")
    return graph


def _read_attribute(data: Any, symbols: Mapping[str, Symbol], depth: int) -> Any:
    match data:
        case {"regions": list(regions)}:
            return tuple(_read_attribute({"region": it}, symbols, depth) for it in regions)
        case {"region": region}:
            expect(depth > 0, f"regions are nested over {DEEPEST_NESTING} deep")
            graph = _read_nodes(region, symbols, depth - 1)
            slots = {type(node.op) for node in graph.nodes if isinstance(node.op, ops.Slot)}
            expect(slots <= {ops.Input}, "a region has weights or state of its own")
            expect(not graph.effects and not graph.found_sizes, "a region has effects")
            return graph
    return read_value(data, symbols)


def _read_symbol(name: str, low: Any, high: Any) -> Symbol:
    is_range = typed(low, int) >= -(2**63) and (high is None or typed(high, int) >= low)
    expect(is_range and not _KERNELS_OWN_NAME.fullmatch(name), f"{name!r} is not a valid size")
    return Symbol(name, low, high)


def _read_op(name: Any, attributes: Any, symbols: Mapping[str, Symbol], depth: int) -> Op:
    if (stored := STORED_OPS.get(typed(name, str))) is None:
        raise UnsupportedError(f"this version has no op {name!r}", fix="upgrade tilecast")
    fields, hints, names = {}, get_type_hints(stored.kind), stored.python_names
    for field, data in typed(attributes, dict).items():
        may_index = stored.kind is ops.Iota and field == "formula"
        visible = {**symbols, **_POSITIONS} if may_index else symbols
        value = _read_attribute(data, visible, depth)
        fits = field in names and _conforms(value, hints[names[field]])
        expect(fits, f"{name} does not take {field}={str(value)[:40]}")
        fields[names[field]] = value
    return stored.kind(**fields)


def _conforms(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(parts) == len(value) and all(map(_conforms, value, parts))
    return isinstance(value, int | float if hint is float else origin or hint)


def _check_result(value: Value) -> None:
    """What the type rules leave to the front ends."""
    op = value.op
    is_shape = value.rank <= MOST_AXES and all(
        size >= 0 for size in value.shape if isinstance(size, int)
    )
    expect(is_shape, f"{op.name} gives the impossible type {value.type}")
    if isinstance(op, ops.Slot | ops.Constant | ops.Iota):
        expect(not value.operands, f"{op.name} takes no operands")
    if isinstance(op, ops.Constant):
        expect(len(op.data) == op.dtype.itemsize, "a constant has the wrong length")
    if isinstance(op, ops.Iota):
        positions = {it for it in symbols_in(op.formula) if is_position(it)}
        expect(positions <= {*[*_POSITIONS.values()][: value.rank]}, "iota lacks an axis")


def _check_sizes(graph: Graph) -> None:
    """Every size must follow from the inputs' shapes, one symbol at a time, or be found once."""
    known: set[Symbol] = set()
    sizes = (size for parameter in graph.inputs for size in parameter.shape)
    for size in sorted(sizes, key=lambda it: (as_symbol(it) is None, len(symbols_in(it)))):
        expect(len(symbols_in(size) - known) <= 1, f"an input has the unsolvable size {size}")
        known |= symbols_in(size)
    expect(all(it.low >= 0 for it in known), "an input may have a negative size")
    for node in graph.nodes:
        expect(known.isdisjoint(node.op.defines), "a size has two sources")
        known |= node.op.defines
    expect(all(it in known or is_position(it) for it in graph.symbols), "a size has no source")
