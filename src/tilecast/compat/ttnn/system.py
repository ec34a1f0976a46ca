"""The system of chips that is reported: one, unless `MESH_DEVICE` names another."""

import os
import re
from typing import Any

import tilecast as tc
from tilecast.compat.refusals import refuse
from tilecast.compat.ttnn.tuning import NAMES
from tilecast.compat.ttnn.types import MeshShape, choice

__all__ = ["GetNumAvailableDevices", "GetNumPCIeDevices", "GetPCIeDeviceID", "SystemMeshDescriptor"]
__all__ += ["get_arch_name", "get_device_ids", "get_num_devices", "get_num_pcie_devices"]
__all__ += ["get_pcie_device_ids", "using_distributed_env"]

ARCH = NAMES["Arch"].WORMHOLE_B0
ClusterType = choice(
    "ClusterType",
    """
    INVALID N150 N300 N300_2x2 T3K GALAXY TG P100 P150 P150_X2 P150_X4 P150_X8 P300 P300_X2
    BLACKHOLE_GALAXY SIMULATOR_WORMHOLE_B0 SIMULATOR_BLACKHOLE SIMULATOR_QUASAR CUSTOM
    """,
)

_SHAPES = {"N150": "1x1", "N300": "1x2", "N150x4": "1x4", "T3K": "1x8", "TG": "8x4"}
_SHAPES |= {"P100": "1x1", "P150": "1x1", "P300": "1x2", "P150x4": "1x4", "P150x8": "1x8"}
_WORMHOLE_CLUSTERS = {1: "N150", 2: "N300", 8: "T3K", 32: "GALAXY"}  # by their count of chips


def system_mesh() -> tc.Mesh:
    name = os.environ.get("MESH_DEVICE") or "N150"
    grid = re.fullmatch(r"\(?(\d{1,4}) ?[x,] ?(\d{1,4})\)?", _SHAPES.get(name, name))
    if grid is None:
        refuse(f"MESH_DEVICE={name}", f"use one of {', '.join(_SHAPES)}, or a shape such as 2x4")
    return tc.Mesh([*map(int, grid.groups())])


class SystemMeshDescriptor:
    def shape(self) -> MeshShape:
        return MeshShape(system_mesh().shape)

    local_shape = shape

    def all_local(self) -> bool:
        return True


def get_cluster_type() -> Any:
    return ClusterType[_WORMHOLE_CLUSTERS.get(get_num_devices(), "CUSTOM")]


def get_num_devices() -> int:
    return system_mesh().size


def get_device_ids() -> list[int]:
    return list(range(get_num_devices()))


def GetPCIeDeviceID(device_id: int) -> int:
    """Every chip counts as attached to the host."""
    return device_id


def using_distributed_env() -> bool:
    return False


def get_arch_name() -> str:
    return ARCH.name.lower()


GetNumAvailableDevices = GetNumPCIeDevices = get_num_pcie_devices = get_num_devices
get_pcie_device_ids = get_device_ids
