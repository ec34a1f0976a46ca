"""Running the pipeline of devices, under the name by which programs also import it."""

from tilecast.compat.pybuda.run.api import (
    detect_available_devices,
    error_raised,
    initialize_pipeline,
    run_forward,
    run_generate,
    run_inference,
    shutdown,
    sync,
)
from tilecast.compat.refusals import refusing

__all__ = [
    "detect_available_devices",
    "error_raised",
    "initialize_pipeline",
    "run_forward",
    "run_generate",
    "run_inference",
    "shutdown",
    "sync",
]
__getattr__ = refusing("pybuda.run")
