"""The instruction sets that kernels are generated for, and their tuning."""

import os
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from tilecast.errors import OptionError
from tilecast.runtime.arm_features import arm_features


@dataclass(frozen=True)
class Target:
    """An instruction set, with the register tile of a product: the sums that fit its registers."""

    name: str
    architecture: str  # as LLVM's triples spell it; empty for any
    cpu: str
    needs: tuple[str, ...]
    lanes: int  # float32 values in a vector
    rows: int
    vectors: int
    features: str = ""  # beyond those of `cpu`
    streams: int = 1  # panels read side by side: on Zen 3, two get a quarter more from memory

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def triple(self) -> str:
        native = self.architecture in ("", host_architecture())
        return llvm.get_process_triple() if native else f"{self.architecture}-unknown-linux-gnu"

    @property
    def runs_here(self) -> bool:
        native = self.architecture in ("", host_architecture())
        return native and _host_features().issuperset(self.needs)


_V3 = ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

_AVX512 = Target("avx512", "x86_64", "x86-64-v4", _V4, lanes=16, rows=6, vectors=4, streams=2)
_AVX2 = Target("avx2", "x86_64", "x86-64-v3", _V3, lanes=8, rows=6, vectors=2, streams=2)
_NEON = Target("neon", "aarch64", "generic", (), lanes=4, rows=6, vectors=4)


def _neon_with(*needs: str) -> Target:
    features = ",".join(f"+{feature}" for feature in ("neon", *needs))
    return replace(_NEON, name=f"neon-{needs[-1]}", needs=needs, features=features)


def _with_vnni(base: Target, feature: str) -> Target:
    """Without the tuning flag, LLVM splits the fused instruction in two again."""
    features, needs = f"+{feature},+fast-dpwssd", (*base.needs, feature)
    return replace(base, name=f"{base.name}-vnni", needs=needs, features=features)


# Best first. A register tile holds rows * vectors sums, one row of B, one element of A and perhaps
# a product: 30 of 32 registers for AVX-512 and NEON, all 16 for AVX2, and 12 for the portable one.
TARGETS = (
    _with_vnni(_AVX512, "avx512vnni"),
    _AVX512,
    _with_vnni(_AVX2, "avxvnni"),
    _AVX2,
    _neon_with("dotprod", "i8mm"),
    _neon_with("dotprod"),
    _NEON,
    Target("portable", "", "", (), 4, rows=4, vectors=2),
)
PORTABLE = TARGETS[-1]


@cache
def host_architecture() -> str:
    return llvm.get_process_triple().split("-")[0].replace("arm64", "aarch64")


@cache
def _host_features() -> frozenset[str]:
    if host_architecture() == "aarch64":
        return arm_features()
    return frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)


@cache
def runnable_targets() -> tuple[Target, ...]:
    return tuple(target for target in TARGETS if target.runs_here)


def chosen_target() -> Target:
    """The best target for this CPU, unless TILECAST_TILE names another."""
    by_name = {target.name: target for target in runnable_targets()}
    name = os.environ.get("TILECAST_TILE") or runnable_targets()[0].name
    if name not in by_name:
        problem = f"this CPU cannot run a tile called {name!r}"
        raise OptionError(problem, at="TILECAST_TILE", fix=f"use one of {', '.join(by_name)}")
    return by_name[name]
