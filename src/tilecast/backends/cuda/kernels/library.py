"""Kernels as source, keyed by structure: layers that compute alike share their code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tilecast.backends.cuda.kernels.attention import attention_kernel
from tilecast.backends.cuda.kernels.elements import Kernel
from tilecast.backends.cuda.kernels.frame import REPORT, SIDES
from tilecast.backends.cuda.kernels.loops import (
    fold_kernel,
    map_kernel,
    positions_kernel,
    reduce_kernel,
    row_kernel,
    scan_kernel,
)
from tilecast.backends.cuda.kernels.products import product_kernel
from tilecast.backends.cuda.kernels.put import put_kernel
from tilecast.backends.cuda.kernels.sort import sort_kernel
from tilecast.backends.cuda.kernels.tiles import Tile, Tiling
from tilecast.backends.cuda.ops import FlashAttention, FusedProduct, MergeSort
from tilecast.errors import UnsupportedError
from tilecast.inspection.compilation import current_dump, stage
from tilecast.ir import ops
from tilecast.ir.dtypes import I32, I64, DType
from tilecast.ir.graph import Graph, Node, Op
from tilecast.ir.sizes import Symbol, evaluate, from_atom, symbols_in
from tilecast.ir.structure import structure_of
from tilecast.passes.lowering.fusion import anchor_of, spelled_out

_GENERATORS: dict[type[Op], Callable[[Kernel, Node], Tiling]] = {
    FlashAttention: attention_kernel,
    FusedProduct: product_kernel,
    MergeSort: sort_kernel,
    ops.Fold: fold_kernel,
    ops.Put: put_kernel,
    ops.Scatter: put_kernel,
    ops.Reduce: reduce_kernel,
    ops.Scan: scan_kernel,
    ops.TruePositions: positions_kernel,
}
# Up to here indices have 32 bits, with room for a tile to reach past the end.
MOST_FOR_32_BITS = 2**31 - 2**16
ALIGNED = 16  # the multiple that Triton can be promised, of a size or of an address


class Parameter(NamedTuple):
    name: str
    dtype: DType
    is_pointer: bool
    is_aligned: bool  # its address, or its value, is a multiple of `ALIGNED`


@dataclass(frozen=True)
class Variant:
    """All that Triton compiles from."""

    name: str
    source: str
    parameters: tuple[Parameter, ...]
    tile: Tile
    index: DType


class Template:
    """A kernel for all sizes."""

    def __init__(self, body: Graph, growing: frozenset[Symbol]) -> None:
        k = self._kernel = Kernel(spelled_out(body), growing)
        anchor = anchor_of(body)
        if anchor is None:
            self.name, self._tiling = "elementwise", map_kernel(k)
        elif isinstance(anchor.op, ops.RowOp):
            self.name, self._tiling = anchor.op.name, row_kernel(k, anchor)
        elif type(anchor.op) in _GENERATORS:
            generate = _GENERATORS[type(anchor.op)]
            self.name, self._tiling = anchor.op.name, generate(k, anchor_of(k.body) or anchor)
        else:
            problem = f"{anchor.op.name} does not run on a GPU"
            raise UnsupportedError(problem, at=anchor.origin, fix="compile with device='cpu'")
        constants = (f"{it}: tl.constexpr" for it in (*SIDES, "INDEX"))
        header = f"def {self.name}({', '.join([*k.parameters, *constants])}):"
        self.source = "\n".join([header, *k.lines, ""])
        self.sizes, self.launches = tuple(k.sizes), k.launches
        self._extents = {result.type.elements for node in k.body.nodes for result in node.results}
        self._extents.update(map(from_atom, k.sizes))
        self._widths = symbols_in(
            *(size for it in (*k.operands, *k.results) for size in it.shape[-1:])
        )

    def at(self, sizes: Mapping[Symbol, int]) -> tuple[Variant, int]:
        """The variant for these sizes, and the count of its programs."""
        k, tile = self._kernel, self._tiling(sizes)
        largest = max(k.largest_literal, *(evaluate(it, sizes) for it in self._extents))
        index = I32 if largest <= MOST_FOR_32_BITS else I64
        variant = Variant(self.name, self.source, self._parameters(sizes, index), tile, index)
        sides = dict(zip(SIDES, (tile.rows, tile.columns), strict=True))
        return variant, evaluate(k.programs, {**sizes, **sides})

    def _parameters(self, sizes: Mapping[Symbol, int], index: DType) -> tuple[Parameter, ...]:
        k = self._kernel

        def pointer(name: str, dtype: DType) -> Parameter:
            return Parameter(name, dtype, is_pointer=True, is_aligned=True)

        def size(name: str, symbol: Symbol) -> Parameter:
            if symbol in k.growing:
                return pointer(name, I64)
            # Only the length of a row decides whether accesses can be 16 bytes wide.
            is_aligned = symbol in self._widths and sizes[symbol] % ALIGNED == 0
            return Parameter(name, index, is_pointer=False, is_aligned=is_aligned)

        return (
            *(pointer(name, it.dtype) for it, name in (*k.operands.items(), *k.results.items())),
            pointer(REPORT, I64),
            *(size(name, it) for it, name in k.sizes.items()),
            *(Parameter(it, index, is_pointer=False, is_aligned=False) for it in k.counters),
        )


_templates: dict[tuple[str, frozenset[Symbol]], Template] = {}


@stage("generate")
def template_of(body: Graph, growing: frozenset[Symbol]) -> Template:
    # Symbols print without their bounds, on which the code may rely.
    key = structure_of(body), growing & body.symbols
    if key not in _templates:
        _templates[key] = Template(body, growing)
    if (dump := current_dump()) and not dump.has_kernel(body):
        dump.write_kernel(body, ".py", _templates[key].source)
    return _templates[key]
