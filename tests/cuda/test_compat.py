"""`tilecast compat --device cuda`, for each vendor."""

import pytest
import torch

import tilecast as tc
from tilecast.compat import settings


@pytest.fixture(autouse=True)
def installed(device, monkeypatch):
    monkeypatch.setattr(settings, "options", settings.options)
    tc.compat.install(device="cuda")


def test_ttnn(launched):
    import ttnn

    x, mesh = torch.randn(32, 64), ttnn.open_mesh_device(ttnn.MeshShape(1, 2))
    cut = ttnn.ShardTensorToMesh(mesh, dim=-1)
    total = ttnn.all_reduce(ttnn.relu(ttnn.from_torch(x, device=mesh, mesh_mapper=cut)))
    result = ttnn.to_torch(ttnn.get_device_tensors(total)[1])
    torch.testing.assert_close(result, sum(x.relu().chunk(2, -1)))
    assert launched


def test_torch_atb(launched):
    import torch_atb

    x = torch.randn(3, 20).half()
    (result,) = torch_atb.Operation(torch_atb.SoftmaxParam(axes=[-1])).forward([x.npu()])
    torch.testing.assert_close(result.cpu(), x.softmax(-1))
    assert launched


def test_pybuda(launched):
    import pybuda

    x, model = torch.randn(2, 20), torch.nn.LayerNorm(20)
    (result,) = pybuda.PyTorchModule("norm", model).run(x)
    pybuda.pybuda_reset()
    torch.testing.assert_close(result.value(), model(x))
    assert launched
