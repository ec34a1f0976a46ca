"""ttnn's traces."""

import pytest
import torch
from ttnn_support import assert_values, mesh_of, put, put_integers, shards_of, ttnn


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


def test_a_capture_runs_nothing_and_its_results_print_before_they_exist(device):
    positions = put_integers([3, -1], device)
    trace = ttnn.begin_trace_capture(device)
    doubled = ttnn.plus_one(positions, skip_negative_entries=True) * 2
    ttnn.end_trace_capture(device, trace)
    assert positions.tolist() == [3, -1] and str(doubled).startswith("ttnn.Tensor(shape=")
    for _ in range(2):
        ttnn.execute_trace(device, trace)
    assert doubled.tolist() == [10, -2]


def test_a_capture_refuses_the_host_and_ends_with_its_device(device):
    x = put(torch.ones(2), device)
    ttnn.begin_trace_capture(device)
    for transfer in (x.cpu, x.to_torch, lambda: put(torch.ones(2), device)):
        with pytest.raises(RuntimeError, match="by the host"):
            transfer()
    ttnn.close_device(device)
    assert (put(torch.ones(2), mesh_of(1, 1)) + 1).tolist() == [2, 2]


def test_each_device_has_its_own_part_of_an_empty_tensor():
    mesh, rows = mesh_of(1, 2), torch.randn(2, 3)
    x = ttnn.empty([1, 3], ttnn.float32, ttnn.TILE_LAYOUT, mesh)
    trace = ttnn.begin_trace_capture(mesh)
    result = x + 1
    ttnn.end_trace_capture(mesh, trace)
    ttnn.copy_host_to_device_tensor(put(rows, None, mesh_mapper=ttnn.ShardTensorToMesh(mesh, 0)), x)
    ttnn.execute_trace(mesh, trace)
    host = ttnn.allocate_tensor_on_host(result.spec, mesh)
    ttnn.copy_device_to_host_tensor(result, host)
    assert torch.equal(torch.cat(shards_of(host)), rows + 1)
