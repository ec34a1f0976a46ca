"""Data formats and fidelities. Each member is also a name of this module."""

from enum import Enum

from tilecast.compat.pybuda._C import backend_api
from tilecast.compat.refusals import refusing

__all__ = ["DataFormat", "MathFidelity", "backend_api", "k_dim"]
__getattr__ = refusing("pybuda._C")

DataFormat = Enum(
    "DataFormat",
    "Float32 Float16 Float16_b Bfp8 Bfp4 Bfp2 Bfp8_b Bfp4_b Bfp2_b Lf8 "
    "UInt16 Int8 Int32 RawUInt8 RawUInt16 RawUInt32 Invalid",
)
MathFidelity = Enum("MathFidelity", "LoFi HiFi2 HiFi3 HiFi4")
k_dim = 2**31 - 1  # in a placement hint, it stands for the depth of a product

globals().update(DataFormat.__members__, **MathFidelity.__members__)
