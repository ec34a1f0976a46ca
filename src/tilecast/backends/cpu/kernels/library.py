"""Compiled kernels, keyed by structure: layers that compute alike share their code."""

from dataclasses import dataclass

from tilecast.backends.cpu import jit
from tilecast.backends.cpu.formats.quantiser import Quantiser
from tilecast.backends.cpu.kernels.attention import attention_kernel
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.experts import grouped_kernel
from tilecast.backends.cpu.kernels.loops import (
    jump_kernel,
    map_kernel,
    positions_kernel,
    quantise_kernel,
    reduce_kernel,
    row_kernel,
    scan_kernel,
)
from tilecast.backends.cpu.kernels.matmul import matmul_kernel
from tilecast.backends.cpu.kernels.microkernel_check import load_with_microkernels
from tilecast.backends.cpu.kernels.put import put_kernel
from tilecast.backends.cpu.kernels.recurrence import recurrence_kernel
from tilecast.backends.cpu.kernels.scalars import fold_kernel, sort_kernel
from tilecast.backends.cpu.kernels.sliding import sliding_kernel
from tilecast.backends.cpu.kernels.winograd import image_kernel, result_kernel
from tilecast.backends.cpu.lowering.attention import PackedAttention
from tilecast.backends.cpu.lowering.experts import GroupedMatMul
from tilecast.backends.cpu.lowering.packed_matmul import PackedMatMul
from tilecast.backends.cpu.lowering.sliding import SlidingMatMul
from tilecast.backends.cpu.lowering.winograd import WinogradImage, WinogradResult
from tilecast.backends.cpu.targets import Target
from tilecast.backends.elements import size_parameters
from tilecast.ir import ops
from tilecast.ir.graph import Graph
from tilecast.ir.ops.jump import Jump
from tilecast.ir.sizes import Size, Symbol
from tilecast.ir.structure import structure_of
from tilecast.passes.lowering.fusion import anchor_of, spelled_out

_GENERATORS = {
    GroupedMatMul: grouped_kernel,
    SlidingMatMul: sliding_kernel,
    PackedMatMul: matmul_kernel,
    Quantiser: quantise_kernel,
    ops.TruePositions: positions_kernel,
    PackedAttention: attention_kernel,
    WinogradImage: image_kernel,
    WinogradResult: result_kernel,
    ops.Reduce: reduce_kernel,
    ops.Scan: scan_kernel,
    ops.LinearRecurrence: recurrence_kernel,
    ops.Put: put_kernel,
    ops.Scatter: put_kernel,
    ops.Fold: fold_kernel,
    ops.Sort: sort_kernel,
    Jump: jump_kernel,
}


@dataclass(frozen=True)
class CompiledKernel:
    address: int
    sizes: tuple[Symbol, ...]
    scratch_bytes: Size  # for each worker


_compiled: dict[tuple[Target, str], CompiledKernel] = {}


def compile_kernel(body: Graph, target: Target) -> CompiledKernel:
    key = target, structure_of(body)
    with jit.lock:
        if key not in _compiled:
            kernel = generate(body, target)
            address = load_with_microkernels(kernel)
            sizes = tuple(size_parameters(kernel.body))
            _compiled[key] = CompiledKernel(address, sizes, kernel.scratch_bytes)
        return _compiled[key]


def generate(body: Graph, target: Target) -> Kernel:
    kernel = Kernel(target, spelled_out(body, native={ops.Activation("gelu")}))
    anchor = anchor_of(body)
    if anchor is None:
        map_kernel(kernel)
    elif isinstance(anchor.op, ops.RowOp):
        row_kernel(kernel, anchor)
    else:
        kind = next(kind for kind in _GENERATORS if isinstance(anchor.op, kind))
        _GENERATORS[kind](kernel, anchor_of(kernel.body) or anchor)
    return kernel
