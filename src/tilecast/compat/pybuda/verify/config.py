"""The place from which programs import these."""

from tilecast.compat.pybuda._C import DataFormat
from tilecast.compat.pybuda._C.backend_api import BackendDevice, BackendType
from tilecast.compat.pybuda.verification import TestKind, VerifyConfig
from tilecast.compat.refusals import refusing

__all__ = ["BackendDevice", "BackendType", "DataFormat", "TestKind", "VerifyConfig"]
__getattr__ = refusing("pybuda.verify.config")
