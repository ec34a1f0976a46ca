"""The microkernels and their cache blocks, by target and format."""

from dataclasses import dataclass, replace

from tilecast.backends.cpu.formats.block_float import BlockFloat
from tilecast.backends.cpu.formats.byte_blocks import ByteBlocks
from tilecast.backends.cpu.formats.exact_bytes import ExactBytes, ExactBytesInHalves
from tilecast.backends.cpu.formats.float16 import FLOAT16
from tilecast.backends.cpu.formats.float32 import FLOAT32
from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.levels import Levels
from tilecast.backends.cpu.formats.nibbles import Nibbles
from tilecast.backends.cpu.formats.register_tile import MultiplyAdd
from tilecast.backends.cpu.formats.rotated_bytes import (
    RotatedBytes,
    RotatedSevenBits,
    SignedByteMatrices,
    SignedBytes,
)
from tilecast.backends.cpu.formats.small_integers import SMALL_INTEGERS
from tilecast.backends.cpu.lang.dot_products import (
    sdot,
    smlal,
    vpdpbusd,
    vpdpwssd,
    vpmaddubsw,
    vpmaddwd,
)
from tilecast.backends.cpu.lang.vec import fma
from tilecast.backends.cpu.targets import Target
from tilecast.ir.graph import Value
from tilecast.runtime.weights.grid import Grid

_MOST_STREAMING_ROWS = 2  # three wait for arithmetic as much as for memory


@dataclass(frozen=True)
class CacheBlocks:
    """How much of a product is worked on at once. `kernels/matmul_tasks.py` has the loops."""

    group_elements: int = 64 * 1024  # steps times columns of the right operand, for level 2
    group_columns: int = 256
    task_tiles: int = 17  # about a tenth of a millisecond, so that workers finish close together
    band_tasks: int = 4  # a band of rows meets every group before the next starts, to stay in cache


@dataclass(frozen=True)
class Microkernel:
    """How some targets multiply in one format."""

    format: Format
    targets: tuple[str, ...] | None  # by name, or None for all
    multiply_add: MultiplyAdd = fma
    rows: int = 0  # of the register tile; 0 stands for the target's
    vectors: int = 0  # likewise
    streams: int = 0  # likewise; with more than one, a format must read through `tile.load`
    unroll: int = 4  # a power of two
    cache: CacheBlocks = CacheBlocks()
    # Whether leaving out the zeros after a ReLU is known to pay. A panel needs a row for each step.
    skips_zeros: bool = False

    @property
    def streaming_rows(self) -> int:
        """The most that are multiplied in several streams."""
        return _MOST_STREAMING_ROWS if self.streams > 1 else 0


_VNNI, _PLAIN_X86 = ("avx512-vnni", "avx2-vnni"), ("avx512", "avx2")
_DOTPROD = "neon-i8mm", "neon-dotprod"
_NEON = *_DOTPROD, "neon"

# What a product falls back on, in turn, if no format of its own precision pays. Last is float32.
_FALLBACKS = {"4bit": ("8bit",), "int8": ("16bit", "8bit")}

# Those of quantised checkpoints, narrowest first. A weight takes the first that holds its own.
_STORED_GRIDS = (
    Grid(2, 16, is_affine=True),
    Grid(3, 16),
    Grid(4, 128),
    Grid(4, 128, is_affine=True),
    Grid(4, 32),
    Grid(4, 32, is_affine=True),
    Grid(5, 32),
    Grid(5, 32, is_affine=True),
    Grid(6, 16),
    Grid(8, 32),
    Grid(8, 32, is_affine=True),
)
_LEVELS = Levels(Grid(6, 32), may_round=True), *map(Levels, _STORED_GRIDS)

# Narrowest first. A product takes its precision's first format that pays.
MICROKERNELS = (
    # A tile of nibbles has two sums for each cell. Those of a run must stay in registers.
    Microkernel(Nibbles(sums_in_halves=False), _VNNI, vpdpbusd, rows=4, unroll=16),
    Microkernel(Nibbles(sums_in_halves=True), _PLAIN_X86, vpmaddubsw, rows=4, unroll=16),
    Microkernel(Nibbles(sums_in_halves=False), _DOTPROD, sdot, rows=3, unroll=16),
    Microkernel(SignedByteMatrices(), ("neon-i8mm",), sdot),
    Microkernel(SignedBytes(), ("neon-dotprod",), sdot),
    Microkernel(RotatedBytes(), _VNNI, vpdpbusd),
    Microkernel(RotatedSevenBits(), _PLAIN_X86, vpmaddubsw, rows=4, unroll=8),
    *(Microkernel(format, _VNNI, vpdpwssd) for format in _LEVELS),
    *(Microkernel(format, _PLAIN_X86, vpmaddwd) for format in _LEVELS),
    *(Microkernel(format, _NEON, smlal, rows=4) for format in _LEVELS),
    Microkernel(ByteBlocks(), _NEON, smlal, rows=4),
    Microkernel(ByteBlocks(), _VNNI, vpdpwssd),
    Microkernel(ByteBlocks(), _PLAIN_X86, vpmaddwd),
    Microkernel(ExactBytes(), _VNNI, vpdpbusd),
    Microkernel(ExactBytesInHalves(), _PLAIN_X86, vpmaddubsw, rows=5),
    Microkernel(SMALL_INTEGERS, _VNNI, vpdpwssd),
    Microkernel(SMALL_INTEGERS, _PLAIN_X86, vpmaddwd),
    Microkernel(BlockFloat(), _VNNI, vpdpwssd, skips_zeros=True),
    Microkernel(BlockFloat(), _PLAIN_X86, vpmaddwd, skips_zeros=True),
    Microkernel(FLOAT16, _VNNI + _PLAIN_X86),
    Microkernel(FLOAT32, _VNNI + _PLAIN_X86, skips_zeros=True),
    Microkernel(FLOAT32, None),
)


def microkernels_of(target: Target) -> dict[Format, Microkernel]:
    """The target's first row for each format, with the shape of its register tile filled in."""
    found: dict[Format, Microkernel] = {}
    for row in MICROKERNELS:
        if row.format not in found and (row.targets is None or target.name in row.targets):
            rows, vectors = row.rows or target.rows, row.vectors or target.vectors
            streams = row.streams or target.streams
            found[row.format] = replace(row, rows=rows, vectors=vectors, streams=streams)
    return found


def choose_format(target: Target, precision: str, a: Value, b: Value) -> Format:
    """The best format for a @ b that the precision permits."""
    permitted = (
        format
        for own in (precision, *_FALLBACKS.get(precision, ()))
        for format in microkernels_of(target)
        if format.precision == own
    )
    return next((format for format in permitted if format.pays_for(a, b)), FLOAT32)


def format_holding(target: Target, grid: Grid) -> Levels | None:
    """The narrowest format that keeps the levels of weights on that grid."""
    exact = (it for it in microkernels_of(target) if isinstance(it, Levels) and not it.may_round)
    return next((format for format in exact if format.grid.holds(grid)), None)
