"""An op's map of axes must be true: cutting a factor commutes with the op."""

import numpy as np
import pytest
from graph_support import COLUMNS, ROWS, assert_close, build, random_arguments, sizes_of
from op_cases import CASES

from tilecast.ir import ops
from tilecast.ir.graph import Graph
from tilecast.ir.interpreter import interpret
from tilecast.ir.sizes import evaluate

SIZES = sizes_of(4, 6)


def reversed_along(array, layout, factor):
    for axis, factors in enumerate(layout):
        if factor in factors:
            parts = [evaluate(it.size, SIZES) for it in factors]
            split = array.reshape(*array.shape[:axis], *parts, *array.shape[axis + 1 :])
            array = np.flip(split, axis + factors.index(factor)).reshape(array.shape)
    return array


@pytest.mark.parametrize("case", CASES)
def test_positions_along_a_factor_are_interchangeable(case):
    graph = CASES[case]
    arguments = random_arguments(graph, SIZES)
    for node in (node for node in graph.nodes if node.operands and len(node.results) == 1):
        operands = interpret(Graph(graph.inputs, node.operands), arguments, sizes=SIZES)
        alone = build(node.op, *((it.shape, it.dtype) for it in node.operands))
        (result,), axes = interpret(alone, operands, sizes=SIZES), node.axes()
        for factor in {it for layout in axes.operands for axis in layout for it in axis}:
            moved = [
                reversed_along(*pair, factor) for pair in zip(operands, axes.operands, strict=True)
            ]
            assert_close(
                *interpret(alone, moved, sizes=SIZES), reversed_along(result, axes.result, factor)
            )


def test_a_reshape_keeps_the_factors_of_merged_axes():
    x = ops.Input("x", np.dtype("f4"), (ROWS, COLUMNS, 12))()
    axes = ops.reshape(x, (ROWS * COLUMNS, 3, 4)).node.axes()
    assert [[it.size for it in axis] for axis in axes.result] == [[ROWS, COLUMNS], [3], [4]]
    assert [[it.size for it in axis] for axis in axes.operands[0]] == [[ROWS], [COLUMNS], [3, 4]]
