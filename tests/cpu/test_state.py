"""Writes in place, against the interpreter, which never changes anything."""

import numpy as np
import pytest
from graph_support import assert_close, native, random_arguments

import tilecast as tc
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64
from tilecast.ir.graph import Graph
from tilecast.ir.interpreter import interpret


def random_writes(random):
    """Reads and writes of a state, an input and what is made of them, in any order."""
    state, plain = ops.State("state", F32, (6, 20))(), ops.Input("plain", F32, (6, 20))()
    rows = ops.Input("rows", I64, (6,))()
    values, current = [state, plain], state
    for _ in range(8):
        a, b = (values[at] for at in random.integers(len(values), size=2))
        match random.integers(4):
            case 0:
                values.append(a + ops.Slice(0, 5, 6, -1)(b))
            case 1:
                current = ops.Put()(current, a, rows)
                values.append(current)
            case 2:
                values.append(ops.Put()(plain if random.random() < 0.3 else a * 2, b, 5 - rows))
            case 3:
                current = ops.reshape(
                    ops.Put()(ops.reshape(current, (120,)), ops.reshape(a, (120,))), (6, 20)
                )
                values.append(current)
    others = (values[at] for at in random.integers(len(values), size=3))
    return Graph((state, plain, rows), (current, *others))


@pytest.mark.parametrize("seed", range(12))
def test_only_state_changes_and_every_read_sees_its_own_version(seed):
    graph = random_writes(np.random.default_rng(seed))
    arguments = random_arguments(graph, {}, seed)
    expected, plain = interpret(graph, [it.copy() for it in arguments]), arguments[1].copy()
    for ours, theirs in zip(native(graph)(arguments), expected, strict=True):
        assert_close(ours, theirs)
    assert_close(arguments[0], expected[0])
    np.testing.assert_array_equal(arguments[1], plain)


def test_state_that_would_need_a_copy_is_refused():
    state = ops.State("cache", F32, (3, 3))()
    run = native(Graph((state,), (ops.Put()(state, ops.constant(1, F32)),)))
    with pytest.raises(tc.InputError, match="'cache' cannot be changed in place"):
        run([np.zeros((3, 3), F32).T])
