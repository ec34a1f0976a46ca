"""Devices. A single one is a mesh of 1 x 1, and a mesh of any shape opens."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import tilecast as tc
from tilecast.compat.refusals import Misuse, refuse, refusing
from tilecast.compat.ttnn import tuning
from tilecast.compat.ttnn.calls import function, require, require_kind
from tilecast.compat.ttnn.memory import CoreCoord, CoreGrid
from tilecast.compat.ttnn.types import MeshShape

__all__ = ["CloseDevice", "CreateDevice", "Device", "GetNumAvailableDevices", "MeshDevice"]
__all__ += ["close_device", "close_mesh_device", "get_arch_name", "get_device_ids"]
__all__ += ["get_num_devices", "manage_device", "open_device", "open_mesh_device"]
__getattr__ = refusing("ttnn.device")

Arch = tuning.NAMES["Arch"]
_SYSTEMS = {"N150": "1x1", "N300": "1x2", "N150x4": "1x4", "T3K": "1x8", "TG": "8x4"}
_SYSTEMS |= {"P100": "1x1", "P150": "1x1", "P300": "1x2", "P150x4": "1x4", "P150x8": "1x8"}


@dataclass
class Capture:
    """A trace while it records."""

    trace_id: int
    recording: ExitStack
    released: list[tc.Tensor] = field(default_factory=list)  # older tensors, deallocated since


class MeshDevice:
    """It describes itself as Wormhole chips."""

    __getattr__ = refusing("ttnn.MeshDevice")
    enable_program_cache = disable_and_clear_program_cache = tuning.idle
    enable_async = clear_program_cache = tuning.idle

    def __init__(self, shape: Sequence[int], ids: Sequence[int] = ()) -> None:
        self.mesh = tc.Mesh(shape)
        self.traces: dict[int, tc.Trace] = {}
        self.capture: Capture | None = None
        self.is_open = True
        self._ids = list(ids or range(self.mesh.size))
        self._submeshes: list[MeshDevice] = []
        require(len(self._ids) == self.mesh.size, f"{self._ids} are not the ids of {self}")

    @property
    def shape(self) -> MeshShape:
        return MeshShape(self.mesh.shape)

    @property
    def core_grid(self) -> CoreGrid:
        return CoreGrid(x=8, y=8)

    def compute_with_storage_grid_size(self) -> CoreCoord:
        return CoreCoord(self.core_grid.x, self.core_grid.y)

    def dram_grid_size(self) -> CoreCoord:
        return CoreCoord(12, 1)

    def arch(self) -> Any:
        return Arch.WORMHOLE_B0

    def id(self) -> int:
        return self._ids[0]

    def get_device_ids(self) -> list[int]:
        return list(self._ids)

    def get_num_devices(self) -> int:
        return self.mesh.size

    def get_submeshes(self) -> list[MeshDevice]:
        return list(self._submeshes)

    @function
    def create_submesh(self, submesh_shape: Sequence[int], offset: Sequence[int] = ()) -> Any:
        ids = [self._ids[it] for it in devices_within(self.mesh, submesh_shape, offset)]
        self._submeshes.append(MeshDevice(submesh_shape, ids))
        return self._submeshes[-1]

    @function
    def create_submeshes(self, submesh_shape: Sequence[int]) -> list[MeshDevice]:
        pairs = [*zip(self.shape, tc.Mesh(submesh_shape).shape, strict=False)]
        is_even = all(own % size == 0 for own, size in pairs)
        require(is_even, f"{self} does not divide into meshes of {list(submesh_shape)}")
        offsets = product(*(range(0, own, size) for own, size in pairs))
        return [self.create_submesh(submesh_shape, offset) for offset in offsets]

    @function
    def reshape(self, new_shape: Sequence[int]) -> None:
        mesh = tc.Mesh(new_shape)
        require(mesh.size == self.mesh.size, f"{self} cannot take the shape {list(new_shape)}")
        self.mesh = mesh

    def __repr__(self) -> str:
        return f"MeshDevice({'x'.join(map(str, self.shape))})"


def devices_within(mesh: tc.Mesh, shape: Sequence[int], offset: Sequence[int] = ()) -> list[int]:
    """Those of a smaller mesh inside this one, which by default starts at its first device."""
    inner = tc.Mesh(shape)
    spans = [range(at, at + size) for at, size in zip(offset or (0, 0), shape, strict=False)]
    wanted = set(product(*spans))
    found = [it for it in range(mesh.size) if mesh.coordinates(it) in wanted]
    require(len(found) == inner.size, f"{inner} does not fit in {mesh}")
    return found


def require_open(device: Any) -> MeshDevice:
    if not isinstance(device, MeshDevice):
        raise Misuse(f"{device!r} is no device", fix="use `ttnn.open_device`")
    if not device.is_open:
        raise Misuse(f"{device} is closed")
    return device


def require_no_capture(device: MeshDevice) -> None:
    problem = "a trace cannot capture a read or a write by the host"
    require(not device.capture, problem, "do it before the capture begins, or after it ends")


def _system() -> tc.Mesh:
    name = os.environ.get("MESH_DEVICE") or "N150"
    grid = re.fullmatch(r"\(?(\d{1,4}) ?[x,] ?(\d{1,4})\)?", _SYSTEMS.get(name, name))
    if grid is None:
        refuse(f"MESH_DEVICE={name}", f"use one of {', '.join(_SYSTEMS)}, or a shape such as 2x4")
    return tc.Mesh([*map(int, grid.groups())])


def get_num_devices() -> int:
    return _system().size


def get_device_ids() -> list[int]:
    return list(range(get_num_devices()))


def get_arch_name() -> str:
    return Arch.WORMHOLE_B0.name.lower()


@function
def open_mesh_device(
    mesh_shape: Sequence[int] | None = None,
    *,
    offset: object = None,
    physical_device_ids: Sequence[int] = (),
) -> MeshDevice:
    return MeshDevice(_system().shape if mesh_shape is None else mesh_shape, physical_device_ids)


@function
def open_device(device_id: int = 0) -> MeshDevice:
    return MeshDevice((1, 1), [device_id])


@function
def close_device(device: MeshDevice) -> None:
    """Also drops a capture that never ended, which would go on recording every later op."""
    for submesh in require_kind(device, MeshDevice).get_submeshes():
        close_device(submesh)
    if device.capture:
        device.capture.recording.__exit__(GeneratorExit, GeneratorExit(), None)
    device.traces, device.capture, device.is_open = {}, None, False


@contextmanager
def manage_device(device_id: int = 0) -> Iterator[MeshDevice]:
    device = open_device(device_id)
    try:
        yield device
    finally:
        close_device(device)


Device, GetNumAvailableDevices = MeshDevice, get_num_devices
CreateDevice, CloseDevice, close_mesh_device = open_device, close_device, close_device
