import numpy as np
import pytest
from graph_support import ROWS, assert_close, build, random_arguments, sizes_of

from tilecast import compiler
from tilecast.ir import dtypes, ops
from tilecast.ir.graph import Graph
from tilecast.ir.interpreter import interpret
from tilecast.passes.sharding.samples import find_samples
from tilecast.runtime.mesh import Mesh
from tilecast.runtime.options import Options
from tilecast.runtime.weights.store import WeightStore

INDEPENDENT = {
    "rows": lambda x, y: ops.Softmax()(x) * y,
    "merged": lambda x, y: ops.exp(ops.reshape(x, (x.shape[0] * 4,))),
    "moved": lambda x, y: (ops.swap_axes(x, 0, 1), y * 2),
    "padded": lambda x, y: ops.pad(x, 1, 2, 0),
    "picked": lambda x, y: ops.Gather()(x, ops.arange(x.shape[0], 0, 2), ops.cast(x, dtypes.I64)),
    "counted along": lambda x, y: x + ops.cast(ops.Iota(x.shape, ops.position(1))(), x.dtype),
}
MIXED = {
    "summed": lambda x, y: x - ops.reduce("add", x, [0]),
    "numbered": lambda x, y: x * ops.cast(ops.arange(x.shape[0], 0, 2), x.dtype),
    "paired": lambda x, y: ops.matmul(x, ops.swap_axes(x, 0, 1)),
    "running": lambda x, y: ops.Scan("add", 0)(x),
    "first": lambda x, y: (x * 2, ops.narrow(x, 0, 0, 1)),
    "reversed": lambda x, y: ops.Gather()(x, x.shape[0] - 1 - ops.arange(x.shape[0])),
    "doubled": lambda x, y: ops.concat([x, x], 0),
}


def run_on_rows(graph, arguments, sizes):
    executable = compiler.build(graph, WeightStore(), Options(mesh=Mesh((3, 1))))
    return executable.run(arguments, tuple(sizes.items()))


@pytest.mark.parametrize("batch", [ROWS, 5], ids=["any", "fixed"])
@pytest.mark.parametrize("case", [*INDEPENDENT, *MIXED])
def test_only_independent_samples_are_split_among_rows(case, batch):
    graph, sizes = build((INDEPENDENT | MIXED)[case], (batch, 4), (4,)), sizes_of(5, 1)
    assert (find_samples(graph) is not None) == (case in INDEPENDENT)
    arguments = random_arguments(graph, sizes)
    for actual, expected in zip(
        run_on_rows(graph, arguments, sizes), interpret(graph, arguments), strict=True
    ):
        assert_close(actual, expected)


def test_the_size_of_the_batch_must_not_be_used_as_a_number():
    assert find_samples(build(lambda x: x / x.shape[0], (ROWS, 4))) is None


@pytest.mark.parametrize("shape", [(5, 4), (4,)])
def test_state_is_changed_once(shape):
    x, state = ops.Input("x", dtypes.F32, (5, 4))(), ops.State("state", dtypes.F32, shape)()
    counted = ops.Put()(state, state + 1)
    count = np.zeros(shape, np.float32)
    run_on_rows(Graph((x, state), (x + counted,)), [np.ones((5, 4), np.float32), count], {})
    assert (count == 1).all()
