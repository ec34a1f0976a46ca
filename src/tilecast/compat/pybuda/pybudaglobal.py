"""What PyBuda keeps for the whole process."""

from tilecast.compat.pybuda.config import _clear_global_compiler_config
from tilecast.compat.pybuda.device import Device, devices, lock
from tilecast.compat.pybuda.pipeline import Pipeline
from tilecast.compat.pybuda.utils import TILE_DIM, align_up_tile, round_up_div
from tilecast.compat.refusals import refusing

__all__ = ["TILE_DIM", "align_up_tile", "get_devices", "pybuda_reset", "round_up_div", "shutdown"]
__getattr__ = refusing("pybuda.pybudaglobal")

pipeline: Pipeline | None = None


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
