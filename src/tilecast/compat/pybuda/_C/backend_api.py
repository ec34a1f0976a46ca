"""Chips, and ways to run on them. All give the same results here."""

from enum import Enum
from typing import Self

from tilecast.compat.refusals import Misuse, refusing

__getattr__ = refusing("pybuda._C.backend_api")


class _Named(Enum):
    @classmethod
    def from_string(cls, name: str) -> Self:
        for member in cls:
            if member.to_string() == str(name).lower():
                return member
        raise Misuse(f"there is no {cls.__name__} named {name!r}")

    def to_string(self) -> str:
        return self.name.lower()


class BackendDevice(_Named):
    Grayskull, Wormhole_B0, Blackhole, Invalid = range(1, 5)


class BackendType(_Named):
    Golden, Silicon, Model, Versim, Emulation, NoBackend = range(1, 7)


DeviceMode = Enum("DeviceMode", "CompileAndRun CompileOnly RunOnly")
