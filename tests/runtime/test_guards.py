import pytest
from graph_support import ROWS, build

from tilecast.ir import ops
from tilecast.ir.dtypes import I32
from tilecast.ir.sizes import at_most, evaluate
from tilecast.runtime.signature import guards_of


def fifth(x):
    return x + ops.narrow(x, 0, 4, 1)


def in_a_branch(inner):
    branches = build(lambda x: x, (ROWS,)), build(inner, (ROWS,))
    return lambda x: ops.Case(branches)(ops.constant(1, I32), x)


def in_a_loop(inner):
    condition = build(lambda x: ops.reshape(ops.narrow(x, 0, 0, 1), ()) < 9, (ROWS,))
    return lambda x: ops.While(condition, build(inner, (ROWS,)))(x)


@pytest.mark.parametrize(
    "function", [in_a_branch(fifth), in_a_loop(fifth), in_a_loop(in_a_branch(fifth))]
)
def test_what_a_nested_op_needs_of_sizes_is_guarded(function):
    guards = guards_of(build(function, (ROWS,)))
    (margin,) = (guard.margin for guard in guards if not at_most(0, guard.margin))
    (rows,) = ROWS.symbols
    assert evaluate(margin, {rows: 4}) < 0 <= evaluate(margin, {rows: 5})
