"""ttnn's cache of weights, and its dumped tensors."""

import shutil
from pathlib import Path

import pytest
import torch
from ttnn_support import assert_values, mesh_of, put, shards_of, ttnn

import tilecast as tc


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


def test_files_of_the_first_release_open(tmp_path):
    """Commit a121d3b wrote the fixtures, which are never to be written again."""
    folder = shutil.copytree(Path(__file__).parent / "fixtures", tmp_path / "stored")
    dumped = ttnn.load_tensor(folder / "dumped.tensorbin", device=mesh_of(2, 2))
    assert (dumped.dtype, dumped.layout) == (ttnn.uint16, ttnn.TILE_LAYOUT)
    assert [it.tolist() for it in shards_of(dumped)] == [[0, 1, 2], [3, 4, 5]] * 2
    hit, values = (
        cached(None, folder / "cached", mesh_of(1, 2), 1),
        torch.arange(-24, 24).view(3, 16),
    )
    assert hit.dtype == ttnn.bfloat8_b
    assert [it.tolist() for it in shards_of(hit)] == [values.tolist(), (-2 * values).tolist()]
