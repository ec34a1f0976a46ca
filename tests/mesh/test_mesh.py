import numpy as np
import pytest

from tilecast import OptionError
from tilecast.runtime.mesh import Mesh, coordinates_of, exchange, groups_of, piece_of


def test_devices_are_numbered_row_by_row():
    mesh = Mesh((2, 3))
    assert (mesh.size, mesh.local_devices) == (6, (0, 1, 2, 3, 4, 5))
    assert coordinates_of(mesh, 5) == (1, 2)
    assert groups_of(mesh, 0) == ((0, 3), (1, 4), (2, 5))
    assert groups_of(mesh, 1) == groups_of(mesh, -1) == ((0, 1, 2), (3, 4, 5))
    assert groups_of(mesh, None) == ((0, 1, 2, 3, 4, 5),)


def test_meshes_of_one_shape_are_equal():
    assert Mesh(4) == Mesh([4]) == Mesh((np.int64(4),)) != Mesh((1, 4))
    assert len({Mesh((2, 2)), Mesh((2, 2))}) == 1


@pytest.mark.parametrize("devices", [1, 2, 3, 8])
def test_sizes_split_as_in_numpy(devices):
    mesh = Mesh((2, devices))
    for size in range(20):
        expected = [it.tolist() for it in np.array_split(np.arange(size), devices)]
        assert [list(piece_of(mesh, size, it, 1)) for it in groups_of(mesh, 1)[1]] == expected


def test_an_exchange_gives_each_device_the_shards_of_its_group():
    received = exchange(Mesh((2, 2)), {it: np.full(it, it) for it in range(4)}, 0)
    assert [it.tolist() for it in received[3]] == [[1], [3, 3, 3]]


@pytest.mark.parametrize("shape", [0, -1, (), (2, 0), (2, 2, 2), (2.0, 2), "2x2", None, (99, 99)])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(OptionError, match="mesh"):
        Mesh(shape)


@pytest.mark.parametrize("timeout", [0, -1, "1", None, float("nan"), float("inf")])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(OptionError, match="timeout"):
        Mesh(2, timeout=timeout)


def test_a_missing_axis_or_device_is_refused():
    with pytest.raises(OptionError, match="no axis 1; use 0 or None"):
        groups_of(Mesh(2), 1)
    with pytest.raises(OptionError, match="no device 2"):
        piece_of(Mesh(2), 5, 2, 0)


def test_the_mesh_must_fit_the_ranks(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    with pytest.raises(OptionError, match="4 devices, but 2 ranks"):
        Mesh((2, 2))
    assert Mesh((1, 1)).local_devices == (0,)
