"""Checking what was compiled against the module that it came from."""

from tilecast.compat.pybuda._C.backend_api import BackendDevice, BackendType
from tilecast.compat.pybuda.verify.backend import verify_module, verify_module_pipeline
from tilecast.compat.pybuda.verify.config import TestKind, VerifyConfig
from tilecast.compat.refusals import refusing

__all__ = [
    "BackendDevice",
    "BackendType",
    "TestKind",
    "VerifyConfig",
    "verify_module",
    "verify_module_pipeline",
]
__getattr__ = refusing("pybuda.verify")
