"""16-bit floats to and from float32, in integer instructions where the target has no better."""

from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.ir.dtypes import BF16, F16, F32, U16, U32, DType

_REBIAS = (127 - 15) << 23


def decode(bits: Vec, dtype: DType) -> Vec:
    if _is_native(bits, dtype):
        return bits.bits_as(F16).to(F32)
    wide = bits.to(U32)
    if dtype == BF16:
        return (wide << 16).bits_as(F32)
    magnitude = wide & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = (magnitude.to(F32) * 2.0**-24).bits_as(U32)
    finite = select(magnitude < 0x0400, subnormal, normal)
    return (select(magnitude >= 0x7C00, normal + _REBIAS, finite) | (wide >> 15 << 31)).bits_as(F32)


def encode(x: Vec, dtype: DType) -> Vec:
    """Rounds to nearest, ties to even."""
    if _is_native(x, dtype):
        return x.to(F16).bits_as(U16)
    bits, is_nan = x.bits_as(U32), x.differs(x)
    if dtype == BF16:
        return select(is_nan, 0x7FC0, _round_off(bits, 16)).to(U16)
    size = abs(x)
    normal = _round_off(size.bits_as(U32) - _REBIAS, 13).minimum(0x7C00)
    # Floats near one half are 2^-24 apart, as subnormal halves are, so the addition rounds.
    subnormal = (size + 0.5).bits_as(U32) - 0x3F000000
    magnitude = select(is_nan, 0x7E00, select(size < 2.0**-14, subnormal, normal))
    return (magnitude | (bits >> 31 << 15)).to(U16)


def _is_native(x: Vec, dtype: DType) -> bool:
    return dtype != BF16 and x.lanes > 1 and "f16c" in x.builder.target.needs


def _round_off(bits: Vec, count: int) -> Vec:
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count
