"""ttnn's devices, mappers, composers and collectives."""

import pytest
import torch
from ttnn_support import mesh_of, put, put_integers, shards_of, ttnn

import tilecast as tc

WHOLE = torch.arange(48.0).reshape(4, 12)


def assert_shards(tensor, expected):
    torch.testing.assert_close(shards_of(tensor), list(expected), rtol=0, atol=0)


@pytest.mark.parametrize(("name", "shape"), [("", [1, 1]), ("TG", [8, 4]), ("2x4", [2, 4])])
def test_the_system_is_what_mesh_device_names(monkeypatch, name, shape):
    monkeypatch.setenv("MESH_DEVICE", name)
    assert ttnn.get_device_ids() == list(range(shape[0] * shape[1]))
    assert list(ttnn.open_mesh_device(trace_region_size=1024).shape) == shape
    monkeypatch.setenv("MESH_DEVICE", "N900")
    with pytest.raises(tc.Error, match="N900"):
        ttnn.get_device_ids()


def test_submeshes_share_out_the_devices_and_close_with_their_mesh():
    mesh = mesh_of(2, 4)
    parts = mesh.create_submeshes(ttnn.MeshShape(2, 2))
    assert [it.get_device_ids() for it in mesh.get_submeshes()] == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert_shards(put(WHOLE, parts[1], dim=0), WHOLE.chunk(4))
    ttnn.close_mesh_device(mesh)
    with pytest.raises(RuntimeError, match="closed"):
        put(WHOLE, parts[1])


@pytest.mark.parametrize("length", [8, 7, 5, 2])
def test_a_line_of_devices_gets_chunks_as_torch_cuts_them(length):
    mesh, whole = mesh_of(2, 2), WHOLE[:, :length]
    x = put(whole, mesh, dim=-1)
    assert x.shape == whole.chunk(4, -1)[0].shape
    assert_shards(x, whole.chunk(4, -1))
    result = ttnn.unsqueeze_to_4D(x + 1)
    joined = ttnn.to_torch(result, mesh_composer=ttnn.ConcatMeshToTensor(mesh, dim=-1))
    assert torch.equal(joined, whole[None, None] + 1)


def test_a_grid_is_cut_along_two_dims_and_replicas_come_back_repeated():
    mesh = mesh_of(2, 3)
    composer = ttnn.ConcatMesh2dToTensor(mesh_device=mesh, dims=(0, -1), mesh_shape=[2, 3])
    x = put(WHOLE, mesh, mesh_mapper=ttnn.ShardTensor2dMesh(mesh, (2, 3), (0, 1)))
    assert_shards(x, [it for row in WHOLE.chunk(2) for it in row.chunk(3, 1)])
    assert torch.equal(ttnn.to_torch(x, mesh_composer=composer), WHOLE)

    config = ttnn.MeshMapperConfig([ttnn.PlacementReplicate(), ttnn.PlacementShard(1)])
    with ttnn.distribute(ttnn.create_mesh_mapper(mesh, config)), ttnn.distribute(composer):
        host = ttnn.from_torch(WHOLE)
        assert torch.equal(ttnn.to_torch(ttnn.to_device(host, mesh)), WHOLE.repeat(2, 1))
    first_row = ttnn.create_mesh_composer(
        mesh, ttnn.MeshComposerConfig([0, 1], ttnn.MeshShape(1, 3))
    )
    assert torch.equal(ttnn.to_torch(host, mesh_composer=first_row), WHOLE)
    with pytest.raises(RuntimeError, match="mesh_composer"):
        ttnn.to_torch(x)
    with pytest.raises(RuntimeError, match="no 3 chunks"):
        put(WHOLE, mesh, mesh_mapper=ttnn.ShardTensor2dMesh(mesh, (2, 3), (None, 0)))


@pytest.mark.parametrize("cluster_axis", [0, 1, None])
def test_collectives_work_within_columns_rows_or_the_whole(cluster_axis):
    mesh, own = mesh_of(2, 3), torch.randint(99, (6, 1, 2, 6)).float()
    x, along = put(own.flatten(0, 1), mesh, dim=0), {"cluster_axis": cluster_axis}
    groups = [
        {0: range(it % 3, 6, 3), 1: range(it - it % 3, it - it % 3 + 3), None: range(6)}[
            cluster_axis
        ]
        for it in range(6)
    ]
    sums = [own[list(group)].sum(0) for group in groups]
    gathered = ttnn.all_gather(x, -1, **along, topology=ttnn.Topology.Ring)
    assert_shards(gathered, [torch.cat([*own[list(group)]], -1) for group in groups])
    assert_shards(ttnn.mesh_partition(gathered, 2, **along), own)
    assert_shards(ttnn.all_reduce(x, **along), sums)
    scattered = ttnn.experimental.reduce_scatter_minimal_async(
        x, dim=2, persistent_output_buffers=None, num_links=1, **along
    )
    assert_shards(
        scattered, [sums[at].chunk(len(it), 2)[it.index(at)] for at, it in enumerate(groups)]
    )
    with pytest.raises(RuntimeError, match="does not divide"):
        ttnn.reduce_scatter(x, 0, **along)


def test_the_part_of_one_device_is_written_alone_or_not_at_all():
    mesh = mesh_of(1, 2)
    x = put(WHOLE, mesh, dim=0)
    parts = ttnn.get_device_tensors(x)
    ttnn.mul_(parts[1], 2)
    assert_shards(x, [WHOLE[:2], 2 * WHOLE[2:]])
    assert_shards(ttnn.combine_device_tensors(parts[::-1]), [2 * WHOLE[2:], WHOLE[:2]])
    with pytest.raises(RuntimeError, match="replicated"):
        ttnn.mul_(ttnn.get_device_tensors(put(WHOLE, mesh))[1], 2)


def numbers_on(tensor):
    return [shard.item() for shard in shards_of(tensor)]


def test_shards_are_sent_between_devices():
    mesh = mesh_of(2, 2)
    x, at = put(torch.arange(4.0), mesh, dim=0), ttnn.MeshCoordinate
    assert [*map(numbers_on, ttnn.all_broadcast(x, cluster_axis=0))] == [[0, 1, 0, 1], [2, 3, 2, 3]]
    assert numbers_on(ttnn.broadcast(x, at(1, 0), cluster_axis=1)) == [0, 1, 2, 2]
    assert numbers_on(ttnn.point_to_point(x, at(1, 1), at(0, 1))) == [0, 3, 2, 3]
    output = -x
    ttnn.point_to_point(x, at(0, 1), at(1, 0), output_tensor=output)
    assert numbers_on(output) == [0, -1, 1, -3]


def test_a_fused_norm_adds_to_its_residual_and_spans_devices():
    mesh, (x, residual), weight = mesh_of(1, 2), torch.randn(2, 1, 1, 3, 64), torch.randn(64)
    ours, total, gain = (put(tensor, mesh, dim=-1) for tensor in (x, residual, weight))
    y = ttnn.fused_rms_minimal(ours, None, 1, mesh, None, residual_input_tensor=total, weight=gain)
    expected = torch.rms_norm(x + residual, [64], weight, 1e-12)
    torch.testing.assert_close(torch.cat(shards_of(y), -1), expected)
    torch.testing.assert_close(torch.cat(shards_of(total), -1), x + residual)


def test_each_device_gets_the_weights_of_its_own_experts():
    mesh = mesh_of(1, 2)
    weights = put(torch.tensor([[0.0, 1, 2, 0, 3, 4]]), mesh)
    shares = shards_of(ttnn.moe_routing_remap(weights, 4, 2, 1))
    assert torch.cat(shares).tolist() == [[0, 1, 2, 0, 0, 0], [0, 0, 0, 0, 3, 4]]

    scores = put(torch.arange(1.0, 9).reshape(1, 2, 1, 4), mesh)
    owners = put_integers([[[[0, 1], [1, 0], [1, 0], [0, 1]]]], mesh)
    chosen = put_integers([[[[1, 3]], [[3, 0]]]], mesh)
    own, used = ttnn.moe_expert_token_remap(scores, owners, chosen, reduction_size=2)
    assert [shard.flatten().tolist() for shard in shards_of(own)] == [[2, 0, 0, 0], [0, 4, 5, 8]]
    assert [shard.flatten().tolist() for shard in shards_of(used)] == [[1, 0], [1, 1]]


def test_the_statistics_of_a_sharded_tensor_are_means_and_its_residual_is_added_in_place():
    mesh, (x, residual) = mesh_of(1, 2), torch.randn(2, 1, 1, 3, 64)
    config = ttnn.L1_WIDTH_SHARDED_MEMORY_CONFIG
    ours, added = (put(tensor, mesh, dim=-1, memory_config=config) for tensor in (x, residual))
    stats = ttnn.layer_norm_pre_all_gather(ours, residual_input_tensor=added, dtype=ttnn.float32)
    half = (x + residual)[..., :32]
    means = torch.stack([half.mean(-1), half.square().mean(-1)], -1)
    torch.testing.assert_close(shards_of(stats)[0][..., ::32], means)
    y = ttnn.layer_norm_post_all_gather(ours, ttnn.all_gather(stats, -1))
    torch.testing.assert_close(
        torch.cat(shards_of(y), -1), torch.layer_norm(x + residual, [64], eps=0)
    )
