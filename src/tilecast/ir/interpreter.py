"""Runs a graph in NumPy. It defines what kernels must compute, and evaluates weight recipes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Composite, Graph, Node, Op, TensorType, Value
from tilecast.ir.ops import Control, FindSize, Fused, Input, Weight
from tilecast.ir.ops.reference import reference_results
from tilecast.ir.ops.sources import parameters
from tilecast.ir.sizes import Symbol, as_symbol, evaluate


def interpret(
    graph: Graph,
    arguments: Sequence[Array] = (),
    weight: Callable[[str], Array] | None = None,
    sizes: Mapping[Symbol, int] | None = None,
) -> list[Array]:
    """The graph's outputs. Symbols that an input or the data gives need not be in `sizes`.

    `weight` may give a stand-in for an array, which is then read anew by each op that needs it.
    """
    values = dict(zip(graph.inputs, arguments, strict=True))
    weights: dict[Value, Array] = {}

    def read(value: Value) -> Array:
        return np.asarray(weights[value]) if value in weights else values[value]

    sizes = dict(sizes or {})
    for parameter, argument in values.items():
        _learn_sizes(parameter, argument, sizes)

    last_reader = {operand: node for node in graph.nodes for operand in node.operands}
    for node in graph.nodes:
        if graph.found_sizes:  # a caller can check only the others beforehand
            _check_sizes(node, sizes)
        if isinstance(node.op, Weight):
            assert weight is not None
            weights[node.result] = weight(node.op.label)
        elif isinstance(node.op, Control):
            run_region = partial(interpret, weight=weight, sizes=sizes)
            results = node.op.run(run_region, *map(read, node.operands))
            values.update(zip(node.results, results, strict=True))
        elif not isinstance(node.op, Input):
            results = run_node(node, [*map(read, node.operands)], sizes)
            for result, array in zip(node.results, results, strict=True):
                _learn_sizes(result, array, sizes)
                expected = tuple(evaluate(size, sizes) for size in result.shape)
                assert array.shape == expected, f"{node.op.name} gave {array.shape}, not {expected}"
                values[result] = array
            if isinstance(node.op, FindSize):
                sizes |= dict.fromkeys(node.op.defines, int(results[0]))
        for operand in set(node.operands).difference(graph.outputs):
            if last_reader[operand] is node:
                values.pop(operand, None)
    return [*map(read, graph.outputs)]


def _check_sizes(node: Node, sizes: Mapping[Symbol, int]) -> None:
    margins = node.op.conditions(*(operand.type for operand in node.operands))
    if any(evaluate(margin, sizes) < 0 for margin in margins):
        raise InputError(f"the sizes from data do not suit {node.op.name}", at=node.origin)


def _learn_sizes(value: Value, array: Array, sizes: dict[Symbol, int]) -> None:
    for size, actual in zip(value.shape, array.shape, strict=True):
        if (unknown := as_symbol(size)) is not None:
            sizes.setdefault(unknown, actual)


def run_node(node: Node, operands: list[Array], sizes: Mapping[Symbol, int]) -> list[Array]:
    op = node.op
    if isinstance(op, Fused):
        return interpret(op.body, operands, sizes=sizes)
    if isinstance(op, Composite) and type(op).reference is Op.reference:
        pairs = zip(node.operands, operands, strict=True)
        inputs = parameters(TensorType(value.dtype, array.shape) for value, array in pairs)
        return interpret(Graph(inputs, (op.with_sizes(sizes).decompose(*inputs),)), operands)
    return reference_results(node, operands, sizes)
