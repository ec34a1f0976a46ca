"""How calls on eager tensors are compiled, shared and run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tilecast as tc
from tilecast import ops
from tilecast.eager import generalisation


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
            monkeypatch.setattr(generalisation, "build", None)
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
