"""The place from which programs import these."""

from tilecast.compat.pybuda.verification import TestKind, VerifyConfig
from tilecast.compat.refusals import refusing

__all__ = ["TestKind", "VerifyConfig"]
__getattr__ = refusing("pybuda.verify.config")
