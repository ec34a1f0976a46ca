"""ttnn's tensors: types, memory configs and views."""

import pickle

import pytest
import torch
from ttnn_support import assert_values, put, ttnn


def test_programs_import_it_by_its_own_names(device):
    import ttnn as imported
    from ttnn.distributed import MeshDevice
    from ttnn.experimental import nlp_concat_heads

    assert imported is ttnn and nlp_concat_heads is ttnn.experimental.nlp_concat_heads
    assert ttnn.types.CoreGrid is ttnn.CoreGrid and ttnn.device.Arch is ttnn.Arch
    assert type(device) is MeshDevice is ttnn._ttnn.multi_device.MeshDevice


def test_a_tensor_describes_itself(device):
    host = ttnn.from_torch(torch.ones(2, 5, 33, dtype=torch.float16))
    assert (host.dtype, str(host.layout), host.device()) == (
        ttnn.bfloat16,
        "Layout.ROW_MAJOR",
        None,
    )
    x = host.to(ttnn.TILE_LAYOUT).to(device)
    assert x.shape == [2, 5, 33] == host.padded_shape and x.padded_shape == (2, 32, 64)
    assert x.memory_config() == ttnn.DRAM_MEMORY_CONFIG and x.device() is device
    assert x.cpu().storage_type() is ttnn.StorageType.HOST
    assert ttnn.to_torch(x[:1], torch.float32, torch_rank=2).shape == (5, 33)
    ids = ttnn.Tensor(torch.arange(3))
    assert ids.dtype is ttnn.uint32 and torch.equal(ids.to_torch(), torch.arange(3).int())


def test_large_unsigned_numbers_are_read_as_they_are(device):
    numbers = [3_000_000_000, 7]
    x = put(torch.tensor(numbers), device, ttnn.uint32)
    assert x.tolist() == numbers and x[:1].item() == numbers[0] and x.to_numpy().dtype == "uint32"
    starts, ends = (ttnn.from_torch(torch.tensor([bound]), device=device) for bound in (0, -1))
    assert ttnn.slice(x, starts, ends).tolist() == numbers[:-1]
    with pytest.raises(RuntimeError, match="not one number"):
        x.item()


def test_block_formats_round_as_the_host_code_does(device):
    x = torch.tensor([[1.0, 0.3, -1.999, 0.01, 0.0078125, 0.0234375]])
    assert put(x, device, ttnn.bfloat8_b).tolist() == [
        [1, 0.296875, -1.984375, 0.015625, 0, 0.03125]
    ]
    rows = ttnn.to_layout(put(x, device, ttnn.bfloat4_b), ttnn.ROW_MAJOR_LAYOUT)
    assert rows.dtype is ttnn.bfloat16 and rows.tolist() == [[1, 0.25, -1.75, 0, 0, 0]]


def test_memory_configs_are_carried_and_compared(device):
    made = ttnn.create_sharded_memory_config(
        (2, 64, 96), ttnn.CoreGrid(x=3, y=2), ttnn.ShardStrategy.BLOCK
    )
    cores = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(2, 1))})
    spec = ttnn.ShardSpec(cores, [64, 32], ttnn.ShardOrientation.ROW_MAJOR)
    assert made == ttnn.MemoryConfig(
        ttnn.TensorMemoryLayout.BLOCK_SHARDED, ttnn.BufferType.L1, spec
    )
    assert pickle.loads(pickle.dumps(made)) == made
    assert ttnn.num_cores_to_corerangeset(11, ttnn.CoreCoord(8, 8), True).num_cores() == 11
    x = ttnn.interleaved_to_sharded(put(torch.ones(4, 4), device), made)
    assert x.is_sharded() and ttnn.relu(x).memory_config() == made != (x @ x).memory_config()
    back = ttnn.sharded_to_interleaved(x, ttnn.L1_MEMORY_CONFIG, ttnn.bfloat16)
    assert (back.memory_config(), back.dtype) == (ttnn.L1_MEMORY_CONFIG, ttnn.bfloat16)


def test_views_share_writes_and_outlive_a_deallocation(device):
    x = put(torch.ones(2, 3), device)
    view, copy, address = ttnn.unsqueeze_to_4D(x), ttnn.reshape(x, (3, 2)), x.buffer_address()
    assert ttnn.add_(x, 1) is x
    ttnn.multiply(view, 3, output_tensor=view)
    assert_values(x, torch.full((2, 3), 6))
    assert_values(copy, torch.ones(3, 2))
    assert x.buffer_address() == address
    ttnn.deallocate(x)
    x.deallocate(True)
    assert_values(view, torch.full((1, 1, 2, 3), 6))
    with pytest.raises(RuntimeError, match=r"ttnn\.exp: .* deallocated"):
        ttnn.exp(x)


def test_a_tensor_prints_its_values_where_they_can_be_read(device):
    x = ttnn.Tensor([1, 2, 3, 4.5], [2, 2], ttnn.bfloat16, ttnn.ROW_MAJOR_LAYOUT, device)
    assert [row.tolist() for row in x] == [[1, 2], [3, 4.5]]
    assert "[3, 4.5]], shape=Shape([2, 2]), dtype=DataType.BFLOAT16" in str(x)
    x.deallocate()
    assert str(x).startswith("ttnn.Tensor(shape=")


def test_assign_copies_to_a_tensor_or_to_a_new_one(device):
    x, target = put(torch.ones(2), device), put(torch.zeros(2), device)
    moved = ttnn.assign(x, memory_config=ttnn.L1_MEMORY_CONFIG)
    assert moved.memory_config() == ttnn.L1_MEMORY_CONFIG
    assert ttnn.assign(moved, target) is target and target.tolist() == [1, 1]
