"""Eager tensors and traces on the device, against the same on the CPU."""

import numpy as np
import pytest
import torch
from graph_support import assert_close

import tilecast as tc


def arrays(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def block(x, up, down):
    return tc.ops.softmax(tc.ops.gelu(x @ up) @ down * 0.5 + x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bfloat8_b"])
def test_ops_match_the_cpu(dtype):
    data = arrays((5, 32), (32, 64), (64, 32))
    ours, theirs = (
        block(*(tc.tensor(it / 4, dtype, device=name) for it in data)) for name in ("cuda", "cpu")
    )
    assert (ours.device, ours.dtype) == ("cuda:0", theirs.dtype)
    assert_close(ours.numpy(), theirs.numpy(), 1e-5 if dtype == "float32" else 3e-2)


@pytest.mark.parametrize("dtype", ["bfloat8_b", "bfloat4_b"])
def test_block_formats_round_as_on_the_cpu(dtype, assert_kernels_compile):
    (data,) = arrays((3, 40))
    ours, theirs = (tc.tensor(data, dtype, device=it).numpy() for it in ("cuda", "cpu"))
    np.testing.assert_array_equal(ours, theirs)
    assert_kernels_compile()


def test_storage_is_shared_with_torch_and_written_in_place(device):
    x = tc.tensor([1.0, 2.0], device="cuda")
    address, shared = x.address, torch.from_dlpack(x)
    x.copy_(np.array([3, 4], np.float32))
    assert shared.device == device.place and shared.tolist() == [3, 4]
    assert address == x.address == shared.data_ptr()


def test_a_trace_replays_and_sees_new_values(recordings):
    data = arrays((5, 32), (32, 64), (64, 32))
    x, up, down = (tc.tensor(it, device="cuda") for it in data)
    trace = tc.trace(lambda x: block(x, up, down), x)
    for scale in (1, 0.5, 0.25, 0.125):
        up.copy_(data[1] * scale)
        expected = block(*map(tc.tensor, (data[0] * scale, data[1] * scale, data[2])))
        assert_close(trace(data[0] * scale).numpy(), expected.numpy(), 1e-4)
    assert len(recordings) == 1


def test_a_sharded_embedding():
    (table,), ids = arrays((11, 8)), np.array([[0, 10, 5]])
    embedding = tc.nn.Embedding(table, device="cuda", mesh=tc.Mesh(2), shard="vocabulary")
    np.testing.assert_array_equal(embedding(ids).numpy(), table[ids])
    with pytest.raises(tc.InputError, match="11"):
        embedding(ids + 1)


def test_devices_do_not_mix():
    with pytest.raises(tc.InputError, match="on cuda:0 and on cpu"):
        tc.tensor([1.0], device="cuda") + tc.tensor([1.0])
