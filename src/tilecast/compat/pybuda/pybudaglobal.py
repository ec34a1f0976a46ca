"""What PyBuda keeps for the whole process."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilecast.compat.pybuda.config import _clear_global_compiler_config
from tilecast.compat.refusals import refusing
from tilecast.runtime.concurrency import ReentrantMutex

if TYPE_CHECKING:
    from tilecast.compat.pybuda.device import Device
    from tilecast.compat.pybuda.pipeline import Pipeline

__getattr__ = refusing("pybuda.pybudaglobal")

TILE_DIM = 32

devices: list[Device] = []  # in the order of their creation, which is that of the pipeline
pipeline: Pipeline | None = None
lock = ReentrantMutex()  # one thread may push while another runs


def get_devices() -> list[Device]:
    return list(devices)


def shutdown() -> None:
    """Finish the inputs that were taken, and drop the others and the compiled programs."""
    global pipeline
    with lock.held:
        if pipeline is not None:
            pipeline.close()
            pipeline.first._queued.clear()
            pipeline.first._batch = None
        pipeline = None


def pybuda_reset() -> None:
    """Shut down, forget every device, and put the compiler's configuration back."""
    shutdown()
    devices.clear()
    _clear_global_compiler_config()
