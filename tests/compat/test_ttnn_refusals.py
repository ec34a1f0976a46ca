"""What ttnn logs, what it does not support, and what it calls a mistake."""

import pytest
import torch
from ttnn_support import assert_values, put, ttnn

import tilecast as tc


def test_options_of_accuracy_are_logged_once(device, caplog):
    x = put(torch.eye(2), device)
    config = ttnn.WormholeComputeKernelConfig(math_fidelity=ttnn.MathFidelity.LoFi)
    for _ in range(2):
        product = ttnn.matmul(x, x, compute_kernel_config=config, core_grid=device.core_grid)
        assert_values(product, torch.eye(2))
    (line,) = caplog.messages
    assert "ttnn.matmul" in line and "LoFi" in line


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ttnn.add_bw, "ttnn.add_bw is not"),
        (lambda x: ttnn.experimental.dropout, "ttnn.experimental.dropout is not"),
        (lambda x: ttnn.UnaryOpType.DROPOUT, "ttnn.UnaryOpType.DROPOUT is not"),
        (lambda x: ttnn.tracer.trace(), "ttnn.tracer.trace is not"),
        (lambda x: x.host_buffer, "ttnn.Tensor.host_buffer is not"),
        (lambda x: ttnn.add(x, x, round_mode="floor"), "ttnn.add with round_mode"),
        (lambda x: ttnn.linear(x, x, activation="prelu"), "'prelu' is not"),
        (lambda x: ttnn.SDPAProgramConfig(dropout=0.5), "SDPAProgramConfig with dropout"),
        (lambda x: ttnn.CoreGrid(x=1, y=1, z=1), "ttnn.CoreGrid with z"),
        (lambda x: ttnn.MemoryConfig(banks=1), "ttnn.MemoryConfig with banks"),
        (lambda x: ttnn.MeshShape(rows=1), "ttnn.MeshShape with rows"),
        (lambda x: ttnn.Tensor(torch.ones(1), halo=True), "ttnn.Tensor with halo"),
        (lambda x: ttnn.Tensor([1], [1], ttnn.int32, ttnn.TILE_LAYOUT), "in tiles from a list"),
        (lambda x: ttnn.zeros([1], halo=True), "ttnn.zeros with halo"),
        (lambda x: ttnn.typecast(x, ttnn.fp8_e4m3), "ttnn.fp8_e4m3"),
        (lambda x: x.shape.with_tile_padding, "ttnn.Shape.with_tile_padding is not"),
        (lambda x: ttnn.all_reduce(x, math_op="Max"), "math_op='Max'"),
        (lambda x: ttnn.experimental.paged_update_cache(x, x, batch_offset=1), "batch_offset"),
    ],
)
def test_what_is_not_supported_is_named(device, call, message):
    with pytest.raises(tc.UnsupportedError, match=message):
        call(put(torch.eye(2), device))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ttnn.from_torch(torch.ones(2), ttnn.bfloat8_b), "only in tiles"),
        (lambda x: ttnn.from_torch(torch.ones(2), torch.float32), "no ttnn.DataType"),
        (lambda x: put(torch.ones(2), None, memory_config=x.memory_config()), "needs a device"),
        (lambda x: ttnn.as_tensor(torch.ones(2), device=x.device()), "needs a memory_config"),
        (lambda x: ttnn.rms_norm(x, weight=3), "ttnn.rms_norm: an argument is of the wrong kind"),
        (lambda x: ttnn.to_torch(x, torch_rank=1), "cannot squeeze"),
        (lambda x: ttnn.add(x, torch.ones(2)), "ttnn.add: torch.Tensor is no ttnn.Tensor"),
        (lambda x: x * torch.ones(2), "ttnn.mul: torch.Tensor is no ttnn.Tensor"),
        (lambda x: ttnn.CoreGrid(8, 8), "ttnn.CoreGrid: too many positional"),
        (lambda x: ttnn.MemoryConfig(ttnn.BufferType.L1), "no ttnn.TensorMemoryLayout"),
        (lambda x: ttnn.create_sharded_memory_config(5, 1, ttnn.ShardStrategy.WIDTH), "wrong kind"),
        (lambda x: ttnn.narrow(x, 0, 1, 2), "no 2 elements from 1 on"),
        (lambda x: ttnn.gather(x[:1], 1, ttnn.typecast(x, ttnn.uint32)), "ttnn.gather"),
        (lambda x: x + x.cpu(), "the host"),
        (lambda x: x @ x[:1], "ttnn.matmul"),
        (lambda x: ttnn.reshape(x, (3, 2)), "ttnn.reshape"),
        (lambda x: ttnn.copy(x[:1], x), "ttnn.copy: cannot write"),
        (lambda x: ttnn.transpose(x, 0), "ttnn.transpose: missing .* 'dim2'"),
        (lambda x: ttnn.experimental.nlp_concat_heads(x), "needs 4 dimensions"),
    ],
)
def test_a_mistake_is_a_runtime_error_and_one_of_ours(device, call, message):
    with pytest.raises(RuntimeError, match=message) as raised:
        call(put(torch.eye(2), device))
    assert isinstance(raised.value, tc.Error)
