import numpy as np
from graph_support import COLUMNS, ROWS, assert_matches_interpreter, build

from tilecast.backends.cpu.lowering.pipeline import lower
from tilecast.backends.cpu.targets import PORTABLE
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.ops.sources import weight_names
from tilecast.ir.printer import describe
from tilecast.passes.pipeline import optimise
from tilecast.runtime.options import Options


def kernels(graph):
    steps = [
        it
        for it in lower(optimise(graph), PORTABLE, Options())[0].nodes
        if isinstance(it.op, ops.Fused)
    ]
    return [describe(step).split(" ->")[0] for step in steps]


def weight(name, *shape):
    return ops.Weight(name, F32, shape)()


def test_bias_activation_and_residual_join_the_product():
    def block(x):
        hidden = ops.Activation("gelu")(ops.matmul(x, weight("w", 8, 8)) + weight("b", 8))
        return ops.LayerNorm(1e-5)(hidden + x) * weight("g", 8)

    assert kernels(build(block, (ROWS, 8))) == ["packed_matmul add gelu", "layer_norm multiply"]


def test_costly_work_is_not_repeated_under_a_broadcast():
    assert kernels(build(lambda x, y: ops.exp(x) + y, (COLUMNS,), (ROWS, COLUMNS))) == [
        "exp",
        "add",
    ]


def test_a_mask_from_positions_is_never_stored():
    def twice(x):
        keep = ops.arange(ROWS, 0, 2) < ops.arange(COLUMNS, 1, 2)
        return ops.select(keep, ops.Softmax()(ops.select(keep, x, 0)), 1)

    assert len(kernels(build(twice, (ROWS, COLUMNS)))) == 1


def test_work_on_weights_becomes_a_recipe():
    graph = build(lambda x: x * ops.rsqrt(weight("variance", 4) + 1) + weight("b", 4), (ROWS, 4))
    assert kernels(graph) == ["multiply add"]
    assert sorted(map(weight_names, lower(graph, PORTABLE, Options())[1].values())) == [
        ["b"],
        ["variance"],
    ]
    assert_matches_interpreter(
        graph, weights={"variance": np.arange(4, dtype=F32), "b": np.ones(4, F32)}
    )


def test_a_very_long_chain_is_cut_into_kernels():
    def chain(x):
        for _ in range(1500):
            x = abs(x) - 0.001
        return x

    assert_matches_interpreter(build(chain, (ROWS, COLUMNS)))
