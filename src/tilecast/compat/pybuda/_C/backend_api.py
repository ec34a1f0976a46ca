"""Chips, and ways to run on them. All give the same results here."""

from enum import Enum

from tilecast.compat.refusals import refusing

__getattr__ = refusing("pybuda._C.backend_api")

BackendDevice = Enum("BackendDevice", "Grayskull Wormhole_B0 Blackhole Invalid")
BackendType = Enum("BackendType", "Golden Silicon Model Versim Emulation NoBackend")
DeviceMode = Enum("DeviceMode", "CompileAndRun CompileOnly RunOnly")
