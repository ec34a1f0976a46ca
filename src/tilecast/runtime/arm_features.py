"""Asks the system for Arm's integer dot products, which LLVM's list of host features leaves out."""

import ctypes
import sys
from typing import NamedTuple

from tilecast.runtime.topology import read_sysctl

_AT_HWCAP, _AT_HWCAP2 = 16, 26


class _Feature(NamedTuple):
    linux_word: int  # of the auxiliary vector
    linux_bit: int
    macos_name: str
    windows_number: int


_FEATURES = {
    "dotprod": _Feature(_AT_HWCAP, 20, "hw.optional.arm.FEAT_DotProd", 43),
    "i8mm": _Feature(_AT_HWCAP2, 13, "hw.optional.arm.FEAT_I8MM", 66),
}


def arm_features() -> frozenset[str]:
    """Those that this processor has, by LLVM's names. It must be a 64-bit Arm."""
    return frozenset(name for name, feature in _FEATURES.items() if _is_present(feature))


def _is_present(feature: _Feature) -> bool:
    if sys.platform == "darwin":
        return read_sysctl(feature.macos_name) != 0
    if sys.platform == "win32":
        return ctypes.WinDLL("kernel32").IsProcessorFeaturePresent(feature.windows_number) != 0
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return getauxval(feature.linux_word) >> feature.linux_bit & 1 == 1
