"""The passes neither lose a check nor make a good call fail one."""

from dataclasses import replace

import numpy as np
import pytest
from graph_support import ROWS, build, native, sizes_of

import tilecast as tc
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import as_symbol, symbol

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


def test_an_index_that_is_broadcast_to_nothing_is_not_checked():
    count = symbol("count")

    def pick(table, index):
        return ops.Gather()(table, ops.CheckIndex(0, count)(ops.broadcast(index, (count,))))

    run = native(build(pick, (count,), (), dtype=I64))

    def picked(table, index):
        return run([table, np.array(index)], {as_symbol(count): len(table)})[0]

    for table in (np.arange(3) + 5, np.arange(0)):
        np.testing.assert_array_equal(picked(table, 1), table[np.full(len(table), 1)])
    with pytest.raises(tc.InputError, match="index 3 is outside"):
        picked(np.arange(3), 3)
