import numpy as np
import pytest
import torch

import tilecast as tc
from tilecast import ops
from tilecast.eager import stages


def layer(x, weight, bias):
    return ops.silu(ops.linear(x, weight, bias)) @ weight + ops.sum(weight)


@pytest.mark.parametrize("dtype", ["float32", "bfloat8_b"])
def test_a_matrix_is_packed_once_and_again_after_each_update(dtype, monkeypatch):
    updates, update = [], stages.WeightStore.update
    monkeypatch.setattr(stages.WeightStore, "update", lambda *args: updates.append(update(*args)))
    x, bias = tc.tensor(torch.randn(3, 20)), tc.tensor(torch.randn(24))
    weight = tc.tensor(torch.randn(24, 20), dtype)
    with tc.trace() as step:
        y = layer(x, weight, bias)
    assert "packed_matmul add silu" in step.explain()

    def write_unseen():
        torch.from_dlpack(weight).mul_(2)

    changes = [
        (lambda: x.copy_(torch.randn(3, 20)), 0),
        (lambda: bias.copy_(torch.randn(24)), 0),
        (lambda: weight.copy_(torch.randn(24, 20)), 1),
        (lambda: None, 1),
        (tc.trace(lambda: weight.copy_(weight * 2)), 2),
        (write_unseen, 3 if dtype == "float32" else 2),
    ]
    for change, count in changes:
        change()
        step()
        torch.testing.assert_close(y.torch(), layer(x, weight, bias).torch())
        assert len(updates) == count


def test_a_traced_function_overwrites_its_results():
    step = tc.trace(lambda a, b: {"sum": a + b, "same": a + b}, tc.tensor([1.0]), tc.tensor([2.0]))
    results = step()
    address = results["sum"].address
    assert step(np.array([5.0]), tc.tensor([6.0])) is results
    assert [it.numpy()[0] for it in results.values()] == [11, 11]
    assert results["sum"].address == address != results["same"].address


def test_arguments_can_change_places():
    a, b = tc.tensor([1.0]), tc.tensor([3.0])
    assert tc.trace(ops.subtract, a, b)(b, a).numpy() == 2


def test_one_tensor_traced_as_two_arguments_cannot_take_two_values():
    a, b = tc.tensor([1.0]), tc.tensor([3.0])
    step = tc.trace(ops.add, a, a)
    assert step(b, b).numpy() == 6
    with pytest.raises(tc.InputError, match="traced as two arguments"):
        step(a, b)


def test_precision_patterns_name_the_graphs_in_a_trace():
    graph, x = tc.Graph("layer"), tc.tensor([[2.0]])
    graph.output("y", ops.square(graph.input("x")))
    assert tc.trace(graph, x, precision={"layer": "16bit"})().numpy() == 4
    with pytest.raises(tc.OptionError, match="did you mean 'layer'"):
        tc.trace(graph, x, precision={"laier": "16bit"})


def test_recording_runs_nothing_and_writes_keep_their_order():
    position, cache = tc.tensor([0]), tc.tensor(np.zeros((1, 4, 1, 1)))
    step = tc.trace()
    step.begin()
    before = position * 10
    ops.write_cache(cache, ops.reshape(position + 1, (1, 1, 1, 1)), position)
    position.copy_(position + 1)
    total = ops.sum(cache) + before
    step.end()
    with pytest.raises(tc.InputError, match="has not run yet"):
        total.numpy()
    assert [(step(), total.numpy()[0])[1] for _ in range(4)] == [1, 13, 26, 40]
    with pytest.raises(tc.InputError, match="a position in the cache"):
        step()
    assert cache.numpy().ravel().tolist() == [1, 2, 3, 4]


def test_one_trace_feeds_another():
    x = tc.tensor([[1.0, 2.0]])
    first = tc.trace()
    with first:
        doubled = x * 2
    second = tc.trace(lambda: x @ ops.transpose(doubled))
    with pytest.raises(tc.InputError, match="has not run yet"):
        second()
    first()
    assert second().numpy() == 10


def test_freeing_is_allowed_while_recording_but_not_after():
    x, weight = tc.tensor([1.0]), tc.tensor([2.0])
    with tc.trace() as step:
        hidden = x + 1
        x.free()
        y = hidden * weight
        hidden.free()
    step()
    assert y.numpy() == 4
    weight.free()
    with pytest.raises(tc.InputError, match="freed"):
        step()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.numpy(), "cannot be read while a trace records"),
        (lambda x: tc.trace().begin(), "inside another"),
        (lambda x: x + tc.tensor([1.0, 2.0, 3.0]), "do not broadcast"),
    ],
)
def test_a_failed_recording_leaves_eager_ops_working(mistake, message):
    x = tc.tensor([1.0, 2.0])
    with pytest.raises(tc.Error, match=message), tc.trace() as step:
        mistake(x)
    with pytest.raises(tc.ModelError, match="not complete"):
        step()
    assert (x + 1).numpy().tolist() == [2, 3]


def test_a_function_that_takes_other_arguments_is_refused():
    with pytest.raises(tc.InputError, match=r"cannot take 1 tensors: missing .* 'y'"):
        tc.trace(lambda x, y: x + y, tc.tensor([1.0]))
