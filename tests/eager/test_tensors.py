from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tilecast as tc
from tilecast import ops
from tilecast.eager import families


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_exchange_with_torch_and_dlpack(dtype):
    source = (torch.rand(5, 3) * 9).to(dtype).T
    x, kept = tc.tensor(source), source.clone()
    source.zero_()
    x.torch().zero_()
    assert torch.equal(x.torch(), kept)
    shared = torch.from_dlpack(x)
    assert shared.data_ptr() == x.address and torch.equal(shared, kept)


def test_other_sources():
    class Foreign:
        __dlpack__ = staticmethod(np.arange(3).__dlpack__)

    assert tc.tensor(Foreign()).numpy().tolist() == [0, 1, 2]
    assert tc.tensor(np.arange(3, dtype=">f4")).numpy().tolist() == [0, 1, 2]
    assert (tc.tensor(1.5).dtype, tc.tensor([[1]], torch.int32).dtype) == ("float32", "int32")
    assert tc.tensor(1.3, "bfloat4_b").numpy() == 1.25
    assert (tc.tensor(np.ones((0, 3)), "bfloat16") + 1).numpy().shape == (0, 3)


def test_python_floats_are_rounded_only_to_the_type_asked_for():
    x = tc.tensor([0.1], "float64")
    assert x.numpy() == 0.1 and x.copy_([0.3]).numpy() == 0.3
    assert tc.tensor([2.0**24 + 1], "int32").numpy() == 2**24 + 1


def test_a_block_format_carries_over_from_a_tensor():
    x = tc.tensor([[1.0]], "bfloat8_b")
    assert tc.tensor(x).dtype == tc.nn.Embedding(x).weight.dtype == "bfloat8_b"


def test_layouts():
    x = tc.tensor(np.ones((2, 33, 5), np.float32), layout="tile")
    assert (x.shape, x.padded_shape, (x + 1).layout) == ((2, 33, 5), (2, 64, 32), "tile")
    assert x.to(layout="row_major").padded_shape == x.shape
    assert tc.tensor([1.0], "bfloat8_b").padded_shape == (32, 32)


def test_a_copy_converts_and_keeps_the_address():
    x = tc.tensor(np.zeros((2, 20)), "bfloat8_b")
    address, source = x.address, torch.randn(2, 20)
    for given in (source, tc.tensor(source), x):
        assert x.copy_(given) is x and x.address == address
        np.testing.assert_array_equal(x.numpy(), tc.tensor(source, "bfloat8_b").numpy())


def test_results_never_share_storage():
    x = tc.tensor([1.0, 2.0])
    results = tc.fuse(lambda x: (x + 1, x + 1, ops.assign(x, -x) * 1, x * 1))(x)
    assert [it.numpy().tolist() for it in results] == [[2, 3], [2, 3], [-1, -2], [-1, -2]]
    assert len({it.address for it in (x, *results)}) == 5


def test_a_write_is_seen_through_every_argument():
    x = tc.tensor([1.0, 2.0])
    result = tc.fuse(lambda a, b: (ops.assign(a, a[::-1]), b * 10)[1])(x, x)
    assert (x.numpy().tolist(), result.numpy().tolist()) == ([2, 1], [20, 10])


def test_a_fused_function_cannot_keep_a_tensor_for_its_next_run():
    kept = []
    fused = tc.fuse(lambda x: (kept.append(x), x + kept[0])[1])
    assert fused(tc.tensor([1.0])).numpy() == 2
    with pytest.raises(tc.InputError, match="kept from an earlier run"):
        fused(tc.tensor([1.0, 2.0]))


def test_equal_numbers_of_other_types_are_other_calls():
    x = tc.tensor([1], "int32")
    assert [(x * it).dtype for it in (1, 1.0)] == ["int32", "float32"]
    assert [(x / it).numpy()[0] for it in (0.0, -0.0)] == [np.inf, -np.inf]


def decode_step(cache, row, length):
    cache = ops.concat([cache, row])
    scores = cache @ ops.gather(cache, tc.tensor(-1))
    return cache, ops.mean(ops.softmax(scores)[: length - 1]) * (1 / length)


def test_growing_lengths_and_new_scalars_compile_nothing(monkeypatch):
    rows = torch.randn(30, 1, 20)
    cache = tc.tensor(rows[:3, 0])
    for length in range(4, 31):
        if length == 7:
            monkeypatch.setattr(families, "build", None)
        cache, result = decode_step(cache, tc.tensor(rows[length - 1]), length)
        weights = (rows[:length, 0] @ rows[length - 1, 0]).softmax(0)
        torch.testing.assert_close(result.torch(), weights[:-1].mean() / length)


def test_shapes_that_share_a_program_each_get_their_own_answer():
    def formula(x, y):
        flat = (x + y).reshape(-1) if isinstance(x, np.ndarray) else ops.reshape(x + y, [-1])
        return flat[y.shape[0] :: 2] * (2.0 if x.shape[0] == 4 else 3.0)

    fused, random = tc.fuse(formula), np.random.default_rng(0)
    for rows, columns in random.choice([1, 2, 4, 17], (25, 2)):
        x, y = random.random((rows, columns), np.float32), random.random(columns, np.float32)
        np.testing.assert_array_equal(fused(tc.tensor(x), tc.tensor(y)).numpy(), formula(x, y))


def test_threads_get_their_own_results():
    def work(number):
        x = tc.tensor(np.full(50, number, np.float32))
        for _ in range(50):
            x = x + 1
        return x.numpy()[0]

    with ThreadPoolExecutor(4) as threads:
        assert [*threads.map(work, range(4))] == [50, 51, 52, 53]


@pytest.mark.parametrize(
    "use", [ops.exp, tc.Tensor.numpy, lambda x: x.address, lambda x: x.copy_([2.0])]
)
def test_a_freed_tensor_is_refused(use):
    x = tc.tensor([1.0])
    use(x)
    x.free()
    x.free()
    with pytest.raises(tc.InputError, match="freed"):
        use(x)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tc.Tensor([1.0]), "make a tensor with `tc.tensor`"),
        (lambda: tc.tensor(np.ones([1] * 64), "bfloat8_b"), "at most 32 axes"),
        (lambda: tc.tensor("text"), "cannot make a tensor"),
        (lambda: tc.tensor([[1], [2, 3]]), "is no array"),
        (lambda: tc.tensor(np.ones(2, complex)), "complex"),
        (lambda: tc.tensor([1.0], "bfloat8_b", layout="row_major"), "use 'tile'"),
        (lambda: tc.tensor([1.0], shard=0), "no mesh"),
        (lambda: tc.tensor([1.0]).copy_(np.ones(2)), "cannot copy"),
        (lambda: tc.tensor([1.0, 2.0]).copy_(tc.tensor([1.0])), "shapes differ"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(tc.Error, match=message):
        mistake()
