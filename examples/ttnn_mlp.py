"""A tensor-parallel MLP, written for two Tenstorrent chips. It runs unchanged with no card:

tilecast compat examples/ttnn_mlp.py
"""

import torch
import ttnn

mesh = ttnn.open_mesh_device(ttnn.MeshShape(1, 2))


def place(tensor, mapper):
    return ttnn.from_torch(
        tensor, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=mesh, mesh_mapper=mapper
    )


x, up, down = torch.randn(32, 64), torch.randn(64, 256) / 8, torch.randn(256, 64) / 16

# Each chip computes half of the hidden features, and one all-reduce adds up the results.
hidden = ttnn.linear(
    place(x, ttnn.ReplicateTensorToMesh(mesh)), place(up, ttnn.ShardTensorToMesh(mesh, dim=1))
)
partial = ttnn.linear(ttnn.relu(hidden), place(down, ttnn.ShardTensorToMesh(mesh, dim=0)))
result = ttnn.to_torch(ttnn.get_device_tensors(ttnn.all_reduce(partial))[0])
ttnn.close_mesh_device(mesh)

expected = torch.relu(x @ up) @ down
print(f"relative error: {(result - expected).norm() / expected.norm():.4f}")
