"""The passes neither lose a check nor make a good call fail one."""

from dataclasses import replace

import numpy as np
import pytest
from graph_support import ROWS, build, native, sizes_of

import tilecast as tc
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Graph

ASSERT = ops.Assert("it is zero")


@pytest.mark.parametrize(
    "view",
    [
        lambda x: ops.reshape(x, (ROWS, 2)),
        lambda x: ops.broadcast(x, (ROWS, 2, 3)),
        lambda x: ops.swap_axes(ops.concat([x, x], 2), 1, 2),
    ],
    ids=["squeeze", "broadcast", "channels"],
)
def test_an_assertion_on_a_view_is_checked(view):
    graph = build(lambda x: x + 1, (ROWS, 2, 1), dtype=I64)
    run = native(replace(graph, effects=(ASSERT(view(*graph.inputs)),)))
    assert run([np.array([[[1], [2]]])], sizes_of(1, 1))[0].ravel().tolist() == [2, 3]
    with pytest.raises(tc.InputError, match="it is zero"):
        run([np.array([[[1], [0]]])], sizes_of(1, 1))


@pytest.mark.parametrize("is_weight", [True, False])
def test_an_assertion_that_no_input_reaches_is_checked(is_weight):
    def run(number):
        x = ops.Input("x", I64, (2,))()
        fixed = ops.Weight("w", I64, ())() if is_weight else ops.constant(number, I64)
        graph = Graph((x,), (x + fixed,), (ASSERT(fixed),))
        return native(graph, weights={"w": np.array(number)})([np.array([1, 2])])[0].tolist()

    assert run(3) == [4, 5]
    with pytest.raises(tc.InputError, match="it is zero"):
        run(0)
