"""ttnn's tensors: types, memory configs, files, traces and refusals."""

import pickle

import pytest
import torch
from ttnn_support import assert_values, mesh_of, put, put_integers, shards_of, ttnn

import tilecast as tc


@pytest.fixture
def device():
    with ttnn.manage_device(device_id=0) as opened:
        yield opened


def test_programs_import_it_by_its_own_names(device):
    import ttnn as imported
    from ttnn.distributed import MeshDevice
    from ttnn.experimental import nlp_concat_heads

    assert imported is ttnn and nlp_concat_heads is ttnn.experimental.nlp_concat_heads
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


@pytest.mark.parametrize("devices", [1, 2])
def test_a_trace_sees_a_later_update_of_an_embedding(devices):
    mesh, (old, new) = mesh_of(1, devices), torch.randn(2, 1, 1, 11, 8).bfloat16()
    table = put(old, mesh, ttnn.bfloat16, 3, layout=ttnn.ROW_MAJOR_LAYOUT)
    ids, address = put_integers([1, 10], mesh, ttnn.uint32), table.buffer_address()
    trace = ttnn.begin_trace_capture(mesh, cq_id=0)
    rows = ttnn.embedding(ids, table, layout=ttnn.TILE_LAYOUT) * 2
    ttnn.end_trace_capture(mesh, trace, cq_id=0)
    ttnn.execute_trace(mesh, trace)
    assert torch.equal(torch.cat(shards_of(rows), -1), 2 * old[0, 0, [1, 10]])

    update = ttnn.mesh_partition(put(new, mesh, ttnn.bfloat16), dim=3, cluster_axis=1)
    ttnn.copy(input_a=ttnn.to_layout(update, table.layout), input_b=table)
    ttnn.copy_host_to_device_tensor(put_integers([0, 4], None, ttnn.uint32), ids)
    ttnn.execute_trace(mesh, trace)
    assert torch.equal(torch.cat(shards_of(rows), -1), 2 * new[0, 0, [0, 4]])
    assert table.buffer_address() == address
    ttnn.release_trace(mesh, trace)
    with pytest.raises(RuntimeError, match="released"):
        ttnn.execute_trace(mesh, trace)


def test_an_input_that_a_capture_deallocates_can_be_allocated_again(device):
    x = put(torch.zeros(2, 2), device)
    address, trace = x.buffer_address(), ttnn.begin_trace_capture(device)
    result = x + 1
    x.deallocate()
    x = ttnn.allocate_tensor_on_device(x.spec, device)
    ttnn.end_trace_capture(device, trace)
    assert x.buffer_address() == address
    ttnn.copy_host_to_device_tensor(put(torch.eye(2), None), x)
    ttnn.execute_trace(device, trace)
    assert_values(result, torch.eye(2) + 1)


def test_a_capture_refuses_the_host_and_ends_with_its_device(device):
    x = put(torch.ones(2), device)
    ttnn.begin_trace_capture(device)
    for transfer in (x.cpu, x.to_torch, lambda: put(torch.ones(2), device)):
        with pytest.raises(RuntimeError, match="by the host"):
            transfer()
    ttnn.close_device(device)
    assert (put(torch.ones(2), mesh_of(1, 1)) + 1).tolist() == [2, 2]


def cached(values, name, mesh, dim=None, **options):
    mapper = ttnn.ReplicateTensorToMesh(mesh) if dim is None else ttnn.ShardTensorToMesh(mesh, dim)
    place = {"device": mesh, "memory_config": ttnn.L1_MEMORY_CONFIG, "mesh_mapper": mapper}
    return ttnn.as_tensor(
        values, ttnn.bfloat8_b, layout=ttnn.TILE_LAYOUT, cache_file_name=name, **place, **options
    )


def test_a_cache_hit_ignores_its_tensor_but_not_its_mesh(tmp_path):
    (first, second), name, pair = (
        torch.randn(2, 4, 40),
        tmp_path / "new" / "w.weight",
        mesh_of(1, 2),
    )
    made = cached(first, name, pair, 1, preprocess=torch.neg)
    assert [it.name for it in name.parent.iterdir()] == [
        "w.weight_dtype_BFLOAT8_B_layout_TILE.tensorbin"
    ]
    hit = cached(None, name, pair, 1, preprocess=pytest.fail)
    assert hit.spec == made.spec
    expected = shards_of(put(-first, pair, ttnn.bfloat8_b, 1))
    torch.testing.assert_close([shards_of(made), shards_of(hit)], [expected] * 2, rtol=0, atol=0)
    for mesh, dim in [(pair, 0), (mesh_of(1, 4), 0), (pair, None), (mesh_of(2, 2), None)]:
        expected = shards_of(put(second, mesh, ttnn.bfloat8_b, dim))
        torch.testing.assert_close(shards_of(cached(second, name, mesh, dim)), expected)


def test_a_damaged_cache_is_rebuilt_and_that_of_the_hardware_is_kept(tmp_path, device):
    name, values = tmp_path / "w", torch.ones(2, 2)
    cached(values, name, device)
    (path,) = tmp_path.iterdir()
    good, vendors = path.read_bytes(), (4).to_bytes(8, "little") + bytes(40)
    for before, after in [(good[:-3], good), (b"", good), (b"no tensor", good), (vendors, vendors)]:
        path.write_bytes(before)
        with pytest.raises(tc.FileError):
            ttnn.load_tensor(path)
        assert_values(cached(values, name, device), values)
        assert path.read_bytes() == after
    assert_values(cached(values, path / "under a file", device), values)


def test_a_dumped_tensor_loads_with_its_shards(tmp_path):
    mesh = mesh_of(2, 2)
    mapper = ttnn.ShardTensor2dMesh(mesh, mesh.shape, (None, 0))
    x = put(torch.arange(6), mesh, ttnn.uint16, mesh_mapper=mapper)
    ttnn.dump_tensor(tmp_path / "x.tensorbin", x)
    loaded = ttnn.load_tensor(tmp_path / "x.tensorbin", device=mesh)
    assert loaded.spec == x.spec
    assert [it.tolist() for it in shards_of(loaded)] == [[0, 1, 2], [3, 4, 5]] * 2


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
        (lambda x: ttnn.conv2d, "ttnn.conv2d is not"),
        (lambda x: ttnn.experimental.dropout, "ttnn.experimental.dropout is not"),
        (lambda x: ttnn.UnaryOpType.DROPOUT, "ttnn.UnaryOpType.DROPOUT is not"),
        (lambda x: x.host_buffer, "ttnn.Tensor.host_buffer is not"),
        (lambda x: ttnn.div(x, x, round_mode="floor"), "ttnn.div with round_mode"),
        (lambda x: ttnn.linear(x, x, activation="prelu"), "'prelu' is not"),
        (lambda x: ttnn.SDPAProgramConfig(dropout=0.5), "SDPAProgramConfig with dropout"),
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
