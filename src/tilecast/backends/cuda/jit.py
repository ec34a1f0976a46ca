"""From a kernel's source to a Python function, and from that to machine code for one GPU."""

import hashlib
import linecache
from collections.abc import Callable
from functools import cache
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from tilecast.backends.cuda.kernels.library import ALIGNED, Variant
from tilecast.backends.cuda.kernels.maths import COMBINERS
from tilecast.ir.dtypes import BF16, BOOL, DType
from tilecast.runtime.concurrency import Mutex

_WARP = 32
_parsing = Mutex()


class _Function(triton.JITFunction):  # type: ignore[misc]
    def parse(self) -> Any:
        """Python 3.11 can fail if it collects garbage while two threads parse."""
        with _parsing.held:
            return super().parse()


def define(name: str, source: str, **names: Any) -> Callable[..., Any]:
    """Triton asks `inspect` for a function's source, which looks in `linecache`."""
    place = f"<tilecast {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[place] = len(source), None, source.splitlines(keepends=True), place
    scope = {"__name__": "tilecast_kernels", **names}
    exec(compile(source, place, "exec", dont_inherit=True), scope)
    return scope[name]


def constants_of(variant: Variant) -> dict[str, Any]:
    """The last arguments of the kernel, in order."""
    index = getattr(tl, variant.index.name)
    return {"ROWS": variant.tile.rows, "COLUMNS": variant.tile.columns, "INDEX": index}


def compile_variant(variant: Variant, architecture: int) -> Any:
    """Needs no GPU. Triton keeps what it compiles in a cache of its own."""
    function = define(variant.name, variant.source, tl=tl, libdevice=libdevice, **_combiners())
    constants, signature, promises = constants_of(variant), {}, {}
    for at, (name, dtype, is_pointer, is_aligned) in enumerate(variant.parameters):
        signature[name] = f"*{_type_code(dtype)}" if is_pointer else _type_code(dtype)
        if is_aligned:
            promises[at,] = [["tt.divisibility", ALIGNED]]
    signature |= dict.fromkeys(constants, "constexpr")
    options = {
        "num_warps": variant.tile.warps,
        "num_stages": variant.tile.stages,
        # Fusing `a * b - max` would give softmax two different values for one score.
        "enable_fp_fusion": False,
        "enable_reflect_ftz": False,  # keep subnormals
    }
    source = ASTSource(_Function(function), signature, constants, promises)
    return triton.compile(source, GPUTarget("cuda", architecture, _WARP), options)


@cache
def _combiners() -> dict[str, Any]:
    return {name: _Function(define(name, it, tl=tl)) for name, it in COMBINERS.items()}


def _type_code(dtype: DType) -> str:
    if dtype in (BOOL, BF16):
        return "i1" if dtype == BOOL else "bf16"
    return f"{'fp' if dtype.kind == 'f' else dtype.kind}{dtype.itemsize * 8}"
