"""Devices. A single one is a mesh of 1 x 1, and a mesh of any shape opens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import tilecast as tc
from tilecast.compat.refusals import Misuse
from tilecast.compat.ttnn import tuning
from tilecast.compat.ttnn.calls import function, public_class, require, require_kind
from tilecast.compat.ttnn.cores import CHIP, CoreCoord, CoreGrid
from tilecast.compat.ttnn.system import ARCH, system_mesh
from tilecast.compat.ttnn.types import MeshShape, reexporting
from tilecast.runtime.mesh import coordinates_of

__all__ = ["CloseDevice", "CloseDevices", "CreateDevice", "CreateDevices", "Device", "MeshDevice"]
__all__ += ["GetDefaultDevice", "SetDefaultDevice", "close_device", "close_mesh_device"]
__all__ += ["create_mesh_device", "manage_device", "open_device", "open_mesh_device"]
__getattr__ = reexporting("ttnn.device")

# Those that the package does not export.
OWN_NAMES = ["is_blackhole", "is_wormhole_b0", "DisableMemoryReports", "EnableMemoryReports"]
OWN_NAMES += ["DeallocateBuffers", "DisablePersistentKernelCache", "EnablePersistentKernelCache"]

EnableMemoryReports = DisableMemoryReports = DeallocateBuffers = tuning.idle
EnablePersistentKernelCache = DisablePersistentKernelCache = tuning.idle

_default_device: MeshDevice | None = None


@dataclass
class Capture:
    """A trace while it records."""

    trace_id: int
    recording: ExitStack
    released: list[tc.Tensor] = field(default_factory=list)  # older tensors, deallocated since


@public_class
class MeshDevice:
    """It describes itself as Wormhole chips."""

    enable_program_cache = enable_async = quiesce_devices = tuning.idle
    create_sub_device_manager = load_sub_device_manager = remove_sub_device_manager = tuning.idle
    clear_loaded_sub_device_manager = tuning.idle
    set_sub_device_stall_group = reset_sub_device_stall_group = tuning.idle

    def __init__(self, shape: Sequence[int], ids: Sequence[int] = ()) -> None:
        self._mesh = tc.Mesh(shape)
        self._traces: dict[int, tc.Trace] = {}
        self._capture: Capture | None = None
        self._programs: set[object] = set()
        self._is_open = True
        self._ids = list(ids or range(self._mesh.size))
        self._submeshes: list[MeshDevice] = []
        require(len(self._ids) == self._mesh.size, f"{self._ids} are not the ids of {self}")

    @property
    def shape(self) -> MeshShape:
        return MeshShape(self._mesh.shape)

    @property
    def core_grid(self) -> CoreGrid:
        return CHIP

    def compute_with_storage_grid_size(self) -> CoreCoord:
        return CoreCoord(self.core_grid.x, self.core_grid.y)

    def dram_grid_size(self) -> CoreCoord:
        return CoreCoord(12, 1)

    def arch(self) -> Any:
        return ARCH

    def id(self) -> int:
        return self._ids[0]

    def get_device_ids(self) -> list[int]:
        return list(self._ids)

    def get_num_devices(self) -> int:
        return self._mesh.size

    def num_program_cache_entries(self) -> int:
        """One for each op and the shapes, types and layouts that it has run on."""
        return len(self._programs)

    def clear_program_cache(self) -> None:
        self._programs.clear()

    disable_and_clear_program_cache = clear_program_cache

    def get_submeshes(self) -> list[MeshDevice]:
        return list(self._submeshes)

    @function
    def create_submesh(self, submesh_shape: Sequence[int], offset: Sequence[int] = ()) -> Any:
        ids = [self._ids[it] for it in devices_within(self._mesh, submesh_shape, offset)]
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
        require(mesh.size == self._mesh.size, f"{self} cannot take the shape {list(new_shape)}")
        self._mesh = mesh

    def __repr__(self) -> str:
        return f"MeshDevice({'x'.join(map(str, self.shape))})"


def devices_within(mesh: tc.Mesh, shape: Sequence[int], offset: Sequence[int] = ()) -> list[int]:
    """Those of a smaller mesh inside this one, which by default starts at its first device."""
    inner = tc.Mesh(shape)
    spans = [range(at, at + size) for at, size in zip(offset or (0, 0), shape, strict=False)]
    wanted = set(product(*spans))
    found = [it for it in range(mesh.size) if coordinates_of(mesh, it) in wanted]
    require(len(found) == inner.size, f"{inner} does not fit in {mesh}")
    return found


def require_open(device: Any) -> MeshDevice:
    if not isinstance(device, MeshDevice):
        raise Misuse(f"{device!r} is no device", fix="use `ttnn.open_device`")
    if not device._is_open:
        raise Misuse(f"{device} is closed")
    return device


def require_no_capture(device: MeshDevice) -> None:
    problem = "a trace cannot capture a read or a write by the host"
    require(not device._capture, problem, "do it before the capture begins, or after it ends")


def is_wormhole_b0(device: object = None) -> bool:
    return True


def is_blackhole(device: object = None) -> bool:
    return False


@function
def open_mesh_device(
    mesh_shape: Sequence[int] | None = None,
    *,
    offset: object = None,
    physical_device_ids: Sequence[int] = (),
) -> MeshDevice:
    return MeshDevice(
        system_mesh().shape if mesh_shape is None else mesh_shape, physical_device_ids
    )


@function
def open_device(device_id: int = 0) -> MeshDevice:
    return MeshDevice((1, 1), [device_id])


@function
def close_device(device: MeshDevice) -> None:
    """Also drops a capture that never ended, which would go on recording every later op."""
    for submesh in require_kind(device, MeshDevice).get_submeshes():
        close_device(submesh)
    if device._capture:
        device._capture.recording.__exit__(GeneratorExit, GeneratorExit(), None)
    device._traces, device._capture, device._is_open = {}, None, False


def CreateDevices(device_ids: Sequence[int], **options: Any) -> dict[int, MeshDevice]:
    return {device_id: open_device(device_id, **options) for device_id in device_ids}


@function
def CloseDevices(devices: dict[int, MeshDevice]) -> None:
    for device in devices.values():
        close_device(device)


@function
def SetDefaultDevice(device: MeshDevice | None = None) -> None:
    """It is only kept for `GetDefaultDevice`: no op moves a tensor to it."""
    global _default_device
    _default_device = device and require_kind(device, MeshDevice)


def GetDefaultDevice() -> MeshDevice | None:
    return _default_device


def manage_device(*args: Any, **kwargs: Any) -> AbstractContextManager[MeshDevice]:
    return _closing(open_device(*args, **kwargs))


def create_mesh_device(*args: Any, **kwargs: Any) -> AbstractContextManager[MeshDevice]:
    return _closing(open_mesh_device(*args, **kwargs))


@contextmanager
def _closing(device: MeshDevice) -> Iterator[MeshDevice]:
    try:
        yield device
    finally:
        close_device(device)


Device = MeshDevice
CreateDevice, CloseDevice, close_mesh_device = open_device, close_device, close_device
