import numpy as np
import pytest
import torch
from torch.nn import functional as F

import tilecast as tc
from tilecast import ops


def dense(name, weight):
    graph = tc.Graph(name)
    graph.output("y", ops.gelu(ops.linear(graph.input("x"), graph.weight("w", weight))))
    return graph


def stacked(first, second, shape):
    """The first layer is used twice, and shares its weight."""
    graph, shared = tc.Graph("model"), dense("first", first)
    hidden = shared(shared(graph.input("x", shape)))
    graph.output("hidden", hidden)
    graph.output("scores", ops.softmax(dense("second", second)(x=hidden)))
    return graph


def expected(x, first, second):
    hidden = F.gelu(F.gelu(x @ first.T) @ first.T)
    return hidden, F.gelu(hidden @ second.T).softmax(-1)


def assert_close(actual, wanted):
    torch.testing.assert_close(tuple(actual), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", [["batch", 8], None])
def test_a_nested_graph_is_a_whole_program(shape, tmp_path):
    first, second, other = torch.randn(8, 8), torch.randn(5, 8), torch.randn(8, 8)
    program, original = tc.compile(stacked(first, second, shape)), first.clone()
    first.zero_()
    for batch in (1, 3):
        x = torch.randn(batch, 8)
        assert_close(program(x), expected(x, original, second))
    assert isinstance(program(x=x.numpy()).scores, np.ndarray)
    assert "second (test_graphs.py:" in program.explain()

    program.update_weights({"first.w": other})
    program.save(tmp_path / "model.tcast")
    assert_close(tc.load(tmp_path / "model.tcast")(x), expected(x, other, second))
    assert_close(program.submit(x[:1]).result(), expected(x[:1], other, second))


def test_a_graph_runs_on_eager_tensors():
    first, second, x = torch.randn(8, 8), torch.randn(5, 8), torch.randn(3, 8)
    result = stacked(first, second, ["batch", 8])(tc.tensor(x))
    assert_close([result.hidden.torch(), result.scores.torch()], expected(x, first, second))


def test_precision_patterns_name_nested_graphs():
    graph = stacked(torch.randn(64, 64), torch.randn(64, 64), ["batch", 64])
    plain, coarse = (tc.compile(graph, precision=it) for it in ("float32", {"second": "16bit"}))
    x = torch.randn(4, 64)
    assert torch.equal(plain(x).hidden, coarse(x).hidden)
    with pytest.raises(tc.OptionError, match="did you mean 'second'"):
        tc.compile(graph, precision={"secnd": "16bit"})


def test_a_program_writes_its_input_in_place(tmp_path):
    graph = tc.Graph()
    cache, new = graph.input("cache", [1, 4, 1, 2]), graph.input("new", [1, 1, 1, 2])
    before = ops.sum(cache)
    ops.write_cache(cache, new, graph.input("at", [1], "int32"))
    graph.output("gain", ops.sum(cache) - before)
    tc.compile(graph).save(tmp_path / "model.tcast")
    program, held = tc.load(tmp_path / "model.tcast"), torch.ones(1, 4, 1, 2)
    assert program(held, torch.full((1, 1, 1, 2), 5.0), torch.tensor([2])) == 8
    assert held[0, :, 0, 0].tolist() == [1, 1, 5, 1]


def test_a_result_outlives_the_next_write():
    graph = tc.Graph()
    count = graph.input("count", [1])
    graph.output("now", ops.reshape(ops.assign(count, count + 1), [1, 1]))
    program, held = tc.compile(graph), np.zeros(1, np.float32)
    assert [it.item() for it in [program(held), program(held)]] == [1, 2]


def test_a_graph_compiles_onto_a_mesh():
    first, second, x = torch.randn(8, 8), torch.randn(5, 8), torch.randn(3, 8)
    program = tc.compile(stacked(first, second, ["batch", 8]), mesh=tc.Mesh((2, 2)))
    assert_close(program(x), expected(x, first, second))


def test_a_fused_function_sees_the_types_of_untyped_inputs():
    def halves(x):
        return ops.split(x * x.shape[0], 2) if x.dtype == "float32" else (x, -x)

    graph = tc.Graph()
    for name, node in zip("ab", tc.fuse(halves, results=2)(graph.input("x")), strict=True):
        graph.output(name, node)
    program = tc.compile(graph)
    assert program(np.arange(4, dtype="f4")).b.tolist() == [8, 12]
    assert program(np.arange(2)).b.tolist() == [0, -1]


def test_named_sizes_can_be_sliced_and_reshaped():
    graph = tc.Graph()
    x = graph.input("x", ["batch", "length", 6])
    graph.output("y", ops.reshape(x[:, -3:, ::-2], (x.shape[0], -1)))
    program = tc.compile(graph)
    for shape in [(1, 2, 6), (2, 5, 6)]:
        array = torch.randn(shape).numpy()
        np.testing.assert_array_equal(program(array), array[:, -3:, ::-2].reshape(shape[0], -1))


def test_a_bound_whose_sign_depends_on_a_size_is_read_as_in_python():
    def parts(x):
        return x[: x.shape[0] - 3], x[x.shape[0] - 3 :], x[x.shape[0] - 2]

    graph = tc.Graph()
    for name, node in zip("abc", parts(graph.input("x", ["length"])), strict=True):
        graph.output(name, node)
    program = tc.compile(graph)
    for array in (np.arange(length, dtype="f4") for length in (1, 2, 3, 5)):
        assert [it.tolist() for it in program(array)] == [it.tolist() for it in parts(array)]


def test_an_untyped_program_can_be_verified_once_it_has_run():
    module, x = torch.nn.Sequential(torch.nn.Linear(4, 3, False), torch.nn.GELU()), torch.ones(2, 4)
    program = tc.compile(dense("layer", module[0].weight), (x,))
    assert tc.verify(program, module, (x,)).passed


def test_no_way_of_running_a_graph_changes_its_weights():
    graph = tc.Graph()
    graph.output("y", ops.assign(graph.weight("w", np.ones(4)), graph.input("x")))
    for run, argument in [(graph, tc.tensor(np.ones(4))), (tc.compile(graph), np.ones(4))]:
        with pytest.raises(tc.InputError, match="'w' of 'graph' cannot be changed in place"):
            run(argument)


def test_shapes_are_checked_as_soon_as_they_are_known():
    graph = tc.Graph()
    with pytest.raises(
        tc.ShapeError, match=r"test_graphs.py:\d+: add of float32\[n\], float32\[4\]"
    ):
        graph.input("a", ["n"]) + graph.input("b", [4])
    program = tc.compile(dense("layer", torch.ones(3, 4)))
    with pytest.raises(tc.ShapeError, match=r"test_graphs.py:\d+: linear of float32\[2, 5\]"):
        program(torch.ones(2, 5))
    with pytest.raises(tc.ShapeError, match=r"takes float32\[2, 8\]"):
        stacked(torch.ones(8, 8), torch.ones(5, 8), ["batch", 8])(tc.tensor(torch.ones(2, 7)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: g.input("x"), "already"),
        (lambda g, x: g.input("z", [-1]), "has the shape"),
        (lambda g, x: g.input("z", ["a b"]), "has the shape"),
        (lambda g, x: g.weight("w", [1.0]), "NumPy array"),
        (lambda g, x: x + tc.Graph("other").input("y"), "is no node of"),
        (lambda g, x: x + tc.tensor([1.0]), "cannot be used together"),
        (lambda g, x: tc.compile(g), "no outputs"),
        (lambda g, x: (g.output("y", x), g(x)), "nested in itself"),
        (lambda g, x: (g.output("y", x), g(np.ones(4))), "tc.compile"),
        (lambda g, x: [dense("a", torch.ones(4, 4))(x) for _ in range(2)], "two weights named"),
        (lambda g, x: tc.compile(dense("a", torch.ones(4, 4))).explain(), "no types yet"),
    ],
)
def test_mistakes_are_named(mistake, message):
    graph = tc.Graph()
    with pytest.raises(tc.Error, match=message):
        mistake(graph, graph.input("x", [4]))


def test_equality_is_elementwise_in_graphs_fused_functions_and_tensors():
    graph, x = tc.Graph("same"), np.array([1, 2, 1], np.int32)
    node = graph.input("x")
    graph.output("ones", node == 1)
    graph.output("twos", tc.fuse(lambda it: it != it * it)(node))
    for results in tc.compile(graph)(x), (tc.tensor(x) == 1, tc.tensor(x) != 1):
        assert [np.asarray(it).tolist() for it in results] == [[1, 0, 1], [0, 1, 0]]


def test_equal_outputs_share_no_memory():
    graph = tc.Graph("twice")
    x = graph.input("x", [4])
    graph.output("a", x * 2)
    graph.output("b", ops.reshape(x * 2, [2, 2]))
    assert not np.shares_memory(*tc.compile(graph)(np.ones(4, np.float32)))


def test_a_call_that_writes_to_its_input_is_not_queued_on_a_copy():
    graph = tc.Graph("count")
    x = graph.input("x", [4])
    graph.output("y", ops.assign(x, x + 1))
    with pytest.raises(tc.UnsupportedError, match="writes to its inputs"):
        tc.compile(graph).submit(np.ones(4, np.float32)).result()
