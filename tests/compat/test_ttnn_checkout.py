"""What the conftest files and test helpers of a checkout of tt-metal reach for."""

import pytest
import torch
from ttnn_support import put, ttnn

import tilecast as tc


def test_the_config_is_changed_for_a_while_and_can_be_replaced(monkeypatch, tmp_path):
    monkeypatch.setattr(ttnn, "CONFIG", ttnn.Config(ttnn.CONFIG))
    with pytest.raises(ZeroDivisionError), ttnn.manage_config("report_name", "mine"):
        assert ttnn.CONFIG.report_name == "mine"
        raise ZeroDivisionError
    assert ttnn.CONFIG.report_name is None
    (path := tmp_path / "config.json").write_text('{"tmp_dir": "elsewhere"}')
    ttnn.load_config_from_json_file(path)
    assert ttnn.CONFIG.tmp_dir.name == "elsewhere" != ttnn.Config().tmp_dir.name


@pytest.mark.parametrize("name", ["enable_comparison_mode", "enable_warp_drive"])
def test_settings_that_cannot_hold_are_refused(name):
    with pytest.raises(tc.UnsupportedError):
        ttnn.load_config_from_dictionary({name: True})


@pytest.mark.parametrize(("system", "cluster", "count"), [("", "N150", 1), ("T3K", "T3K", 8)])
def test_the_system_is_described_alike_everywhere(monkeypatch, system, cluster, count):
    monkeypatch.setenv("MESH_DEVICE", system)
    assert ttnn.cluster.get_cluster_type() is ttnn.cluster.ClusterType[cluster]
    assert ttnn._ttnn.multi_device.SystemMeshDescriptor().shape().mesh_size() == count
    assert ttnn.get_pcie_device_ids() == [*range(count)]


def test_the_default_device_is_kept(device):
    ttnn.SetDefaultDevice(device)
    assert ttnn.GetDefaultDevice() is device
    ttnn.SetDefaultDevice(None)
    assert ttnn.GetDefaultDevice() is None


def test_the_program_cache_grows_with_new_shapes_only(device):
    for size, number in [(2, 1), (2, 5), (3, 1)]:
        ttnn.add(put(torch.ones(size), device), number)
    assert device.num_program_cache_entries() == 2
    device.disable_and_clear_program_cache()
    assert device.num_program_cache_entries() == 0


def test_names_come_from_the_modules_that_define_them():
    import ttnn.database
    from ttnn.distributed.distributed import ShardTensorToMesh
    from ttnn.operations.moreh import norm

    assert ttnn.database.SQLITE_CONNECTION is None
    assert (ShardTensorToMesh, norm) == (ttnn.ShardTensorToMesh, ttnn.moreh_norm)


@pytest.mark.parametrize(
    "statement",
    [
        "from ttnn import add_bw",
        "from ttnn.types import KernelDescriptor",
        "from ttnn.tracer import codegen",
        "from ttnn.operations.moreh import empty",
        "from ttnn.operations.unary_backward import anything",
        "from ttnn.model_preprocessing import git_hash",
        "import ttnn.graph",
    ],
)
def test_an_import_of_what_is_missing_is_refused(statement):
    with pytest.raises(tc.UnsupportedError) as raised:
        exec(statement)
    assert isinstance(raised.value, ImportError)


def test_correlation(device):
    x, noise = torch.randn(2, 100)
    expected = torch.corrcoef(torch.stack([x, x + noise]))[0, 1].item()
    assert ttnn.comparison.comp_pcc(x, put(x + noise, device)) == (False, pytest.approx(expected))
    ones = torch.ones(100)
    pairs = [(ones, 2 * ones), (ones, ones + 1e-6), (x, x * torch.nan), (x / 0, x / 0)]
    assert [ttnn.pearson_correlation_coefficient(*pair) for pair in pairs] == [0, 1, 0, 1]


def test_errors_in_units_of_the_last_place():
    exact, compare = torch.tensor([1.0, -256, torch.inf]), ttnn.comparison.comp_ulp
    rounded = torch.tensor([1 + 2**-7, -260, torch.inf]).bfloat16()
    assert compare(exact, rounded, 2, allow_nonfinite=True) == (True, "Max ULP Delta: 2.0")
    assert not compare(exact, rounded, 1, allow_nonfinite=True)[0]
    assert not compare(exact, rounded, 2)[0] and not compare(exact, -rounded, 1e9, True)[0]


def test_configs_become_plain_data():
    serialization = ttnn.config_serialization
    assert (
        serialization.memory_config_to_dict(ttnn.L1_MEMORY_CONFIG)["buffer_type"] == "BufferType.L1"
    )
    described = serialization.program_config_to_dict(ttnn.SDPAProgramConfig(q_chunk_size=32))
    assert (described["type"], described["q_chunk_size"]) == ("SDPAProgramConfig", 32)
