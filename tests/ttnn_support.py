"""Shorthand for the tests of ttnn."""

import torch

from tilecast.compat import ttnn


def mesh_of(*shape):
    return ttnn.open_mesh_device(ttnn.MeshShape(*shape))


def put(values, device, dtype=ttnn.float32, dim=None, **options):
    """On the device in tiles: cut along `dim`, or replicated."""
    mapper = None if dim is None else ttnn.ShardTensorToMesh(device, dim)
    options = {"layout": ttnn.TILE_LAYOUT, "mesh_mapper": mapper, **options}
    return ttnn.from_torch(values, dtype, device=device, **options)


def put_integers(values, device, dtype=ttnn.int32):
    return ttnn.from_torch(torch.as_tensor(values), dtype, device=device)


def shards_of(tensor):
    return [ttnn.to_torch(it) for it in ttnn.get_device_tensors(tensor)]


def assert_values(tensor, expected, tolerance=1e-5):
    actual = ttnn.to_torch(tensor)
    assert tensor.shape == expected.shape
    torch.testing.assert_close(actual.double(), expected.double(), rtol=tolerance, atol=tolerance)
