"""How much of a tensor one program takes. Sizes fall into few classes, as each is a compile."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tilecast.ir.sizes import Size, Symbol, evaluate

_ELEMENTS = 1024  # eight for each thread of four warps: one 16-byte access of 16-bit floats
_PER_WARP = 256
_LINE = 32  # with fewer columns, a row of 16-bit floats fills under half a cache line
_CLASSES = 16, 64, 256, 1024


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    warps: int = 4
    stages: int = 1  # of a loop's loads, in shared memory


Tiling: TypeAlias = Callable[[Mapping[Symbol, int]], Tile]


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def of_width(columns: int) -> Tile:
    warps = min(max(columns // _PER_WARP, 4), 16)
    return Tile(max(_ELEMENTS // columns, 1), columns, warps)


def across(width: Size, most: int = _ELEMENTS) -> Tiling:
    """For rows that are taken in pieces: as wide as wastes little on the last piece."""

    def tiling(sizes: Mapping[Symbol, int]) -> Tile:
        actual = evaluate(width, sizes)
        if not isinstance(width, int):
            return of_width(min(next((it for it in _CLASSES if actual <= it), most), most))
        columns = min(power_of_two(actual), most)
        while columns > _LINE and -actual % columns > actual / 8:
            columns //= 2
        return of_width(columns)

    return tiling


def always(tile: Tile) -> Tiling:
    return lambda sizes: tile
