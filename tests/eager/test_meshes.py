import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tilecast as tc
from tilecast import ops
from tilecast.runtime.cache import CacheEntry

GRID, PAIR = tc.Mesh((2, 3)), tc.Mesh(2)
X = np.arange(35, dtype=np.float32).reshape(5, 7)


def split(array, axis, parts):
    return [array] * parts if axis is None else np.array_split(array, parts, axis)


@pytest.mark.parametrize("shard", list(itertools.product([None, 0, 1], repeat=2)))
def test_each_device_holds_its_part(shard):
    x = tc.tensor(X, mesh=GRID, shard=shard)
    parts = [part for row in split(X, shard[0], 2) for part in split(row, shard[1], 3)]
    for ours, theirs in zip(x.shards, parts, strict=True):
        assert_array_equal(ours.numpy(), theirs)
    assert (x.shape, x.nbytes) == (X.shape, X.nbytes)
    assert_array_equal(ops.transpose(x * 2 + x).numpy(), 3 * X.T)


def test_shards_can_be_joined_another_way():
    x = tc.tensor(X, mesh=GRID, shard=(None, 1)).per_device()
    assert x.shape == (5, 3)
    assert_array_equal(x.numpy(shard=(0, -1)), np.concatenate([X, X]))
    assert_array_equal(tc.Tensor.from_shards(x.shards, GRID).numpy(shard=(None, 1)), X)


def test_collectives_on_a_grid():
    x = tc.tensor(X, mesh=GRID, shard=(0, 1))
    rows = ops.all_gather(x, 1, mesh_axis=1)
    assert rows.shard == (0, None) and rows.nbytes == X.nbytes
    assert_array_equal(rows.shards[5].numpy(), X[3:])
    assert_array_equal(ops.partition(rows, 1, mesh_axis=1).shards[5].numpy(), X[3:, 5:])
    totals = ops.sum(x, axis=1)
    assert totals.shard == (0, "partial")
    assert_array_equal(ops.all_reduce(totals, 1).numpy(), X.sum(1))
    assert_array_equal(ops.reduce_scatter(totals, 0, 1).shards[4].numpy(), X.sum(1)[4:])
    assert ops.all_reduce(ops.sum(x)).numpy() == X.sum()

    rows = tc.tensor(X.repeat(6, 0), mesh=GRID, shard=0)
    assert_array_equal(ops.all_gather(rows, 0).shards[4].numpy(), X.repeat(6, 0))
    assert_array_equal(ops.all_reduce(rows).numpy(), X.repeat(6, 0).reshape(6, 5, 7).sum(0))


def test_two_devices_give_eleven_logits_and_add_a_bias_once():
    arrays = [torch.randn(shape) for shape in [(3, 8), (7, 8), (8, 7), (8,), (11, 8)]]
    places = [None, 0, 1, None, 0]
    x, up, down, bias, head = (
        tc.tensor(a, mesh=PAIR, shard=at) for a, at in zip(arrays, places, strict=True)
    )

    def model():
        hidden = ops.all_reduce(ops.linear(ops.gelu(ops.linear(x, up)), down)) + bias
        return ops.all_gather(ops.linear(hidden, head), -1)

    hidden = torch.nn.functional.gelu(arrays[0] @ arrays[1].T) @ arrays[2].T + arrays[3]
    for logits in (model(), tc.trace(model)()):
        torch.testing.assert_close(logits.shards[1].torch(), hidden @ arrays[4].T)
    with pytest.raises(tc.ShapeError, match="add needs the total of a sum that is still partial"):
        ops.linear(ops.linear(x, up), down, bias)


def test_heads_can_be_split_unevenly():
    x = torch.randn(1, 5, 3, 8)
    whole, spread = tc.tensor(x), tc.tensor(x, mesh=PAIR, shard=2)
    result = ops.attention(spread, spread, spread, causal=True)
    assert result.shard == (2,)
    assert_allclose(
        result.numpy(), ops.attention(whole, whole, whole, causal=True).numpy(), atol=1e-6
    )


def test_replicas_part_when_they_are_written_differently():
    cache = tc.tensor(np.zeros(2), mesh=PAIR).per_device()
    earlier, address = tc.trace(lambda: cache + 1), cache.address
    cache.copy_(tc.tensor(np.arange(4), mesh=PAIR, shard=0))
    assert cache.numpy(shard=0).tolist() == [0, 1, 2, 3] and cache.address == address
    with pytest.raises(tc.InputError, match="record it again"):
        earlier()


def on_pair(shard, array=X[:4, :4]):
    return tc.tensor(array, mesh=PAIR, shard=shard)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: on_pair(0) + on_pair(1), "not split alike"),
        (lambda: on_pair(0) + on_pair(None), "not split alike"),
        (lambda: on_pair(None).copy_(on_pair(0)), "not split alike"),
        (lambda: on_pair(None).copy_(on_pair(None).per_device()), "to a replicated tensor"),
        (lambda: on_pair(0) + tc.tensor(X[:4, :4]), "not on the same mesh"),
        (lambda: on_pair(0) + tc.tensor(X[:4, :4], mesh=GRID), "not on the same mesh"),
        (lambda: ops.softmax(on_pair(1)), "needs the whole of an axis"),
        (lambda: ops.mean(on_pair(0)), "still partial"),
        (lambda: ops.cast(ops.sum(on_pair(0)), "int32"), "still partial"),
        (lambda: ops.sum(on_pair(0), dtype="bool"), "still partial"),
        (lambda: tc.fuse(lambda x: x / x.shape[0])(on_pair(0)), "size of an axis that is split"),
        (lambda: tc.Tensor.from_shards(None, PAIR), "pass 2 tensors"),
        (lambda: ops.reshape(on_pair(1), [-1]), "move elements between devices"),
        (lambda: ops.reshape(on_pair(0), [2, -1]), "write -1"),
        (lambda: ops.sum(on_pair(0)).numpy(), "all_reduce"),
        (lambda: ops.all_gather(on_pair(0), 1), "not placed for this"),
        (lambda: ops.partition(on_pair(0), 1), "not placed for this"),
        (lambda: ops.all_reduce(on_pair(0, X)), "differ in shape"),
        (lambda: ops.all_reduce(on_pair(0, X).per_device()), "differ in shape"),
        (lambda: ops.all_reduce(on_pair(0), mesh_axis=1), "no axis 1"),
        (lambda: ops.all_reduce(tc.tensor(X)), "not on a mesh"),
        (lambda: on_pair(2), "shard is 2"),
        (lambda: on_pair((0, 1)), "for each axis of Mesh"),
        (lambda: on_pair(0, X).numpy(shard=1), "cannot join"),
    ],
)
def test_mismatches_are_refused(mistake, message):
    with pytest.raises(tc.Error, match=message):
        mistake()


def test_the_cache_tells_tables_meshes_and_formats_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path))
    choices = [
        *itertools.product([X / 7, X / 9], ["bfloat16", "bfloat8_b"], [PAIR, tc.Mesh(3)], [0, 1])
    ]
    wanted = [tc.tensor(x, it, mesh=mesh, shard=axis).numpy() for x, it, mesh, axis in choices]

    def check():
        for (x, dtype, mesh, axis), array in zip(choices, wanted, strict=True):
            cached = tc.tensor(x, dtype, mesh=mesh, shard=axis, cache=True)
            assert_array_equal(cached.numpy(), array)
            ops.assign(cached, 0)  # must not reach the file

    check()
    next((tmp_path / "weights").iterdir()).write_bytes(b"damaged")
    check()
    monkeypatch.setattr(CacheEntry, "write", None)
    check()
