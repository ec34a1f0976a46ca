import numpy as np
import pytest
from graph_support import ROWS, build

import tilecast as tc
from tilecast.ir import ops
from tilecast.ir.dtypes import I32
from tilecast.ir.graph import Origin, originating_from, with_sizes
from tilecast.ir.interpreter import interpret
from tilecast.ir.printer import format_graph
from tilecast.ir.sizes import as_symbol


def test_printing():
    with originating_from(Origin("block.norm", "model.py:8")):
        graph = build(lambda x: ops.LayerNorm(0.5)(x) * 2, (ROWS, 4))
    assert format_graph(graph).splitlines() == [
        "graph(%x0: float32[rows, 4]):",
        "  %t0: float32[rows, 4] = layer_norm(%x0, eps=0.5)  # block.norm (model.py:8)",
        "  %t1: float32[rows, 4] = multiply(%t0, float32(2.0))  # block.norm (model.py:8)",
        "  return %t1",
    ]


@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (lambda a, b: a + b, [(2, 3), (ROWS,)], "do not broadcast"),
        (lambda a, b: a + b, [(2,), ((2,), I32)], r"add does not take float32\[2\], int32\[2\]"),
        (ops.matmul, [(2, 3), (4, 5)], "cannot multiply"),
        (lambda a: ops.reshape(a, (7,)), [(2, 3)], "cannot reshape"),
        (ops.Slice(0, 1, 2), [(2, 3)], "reaches outside"),
        (ops.Concat(0), [(2, 3), (2, 4)], "cannot join"),
    ],
)
def test_operands_that_do_not_fit_are_refused_with_their_place(function, shapes, message):
    with originating_from(Origin("here")), pytest.raises(tc.ShapeError, match=f"here: .*{message}"):
        build(function, *shapes)


def test_sizes_are_replaced_inside_a_branch():
    branches = build(lambda x: x * ROWS, (ROWS,)), build(lambda x: -x, (ROWS,))
    graph = with_sizes(build(ops.Case(branches), ((), I32), (ROWS,)), {as_symbol(ROWS): 2})
    assert not graph.symbols
    assert interpret(graph, [np.array(0, I32), np.float32([1, 3])])[0].tolist() == [2, 6]
