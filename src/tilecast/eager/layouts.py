"""Layouts. They are only labels: storage is always row-major, and has no padding."""

from tilecast.errors import OptionError
from tilecast.frontends.builder.formats import BLOCK_BITS

ROW_MAJOR, TILE = "row_major", "tile"
_TILE_SIDE = 32


def checked_layout(layout: str, dtype: str) -> str:
    allowed = (TILE,) if dtype in BLOCK_BITS else (ROW_MAJOR, TILE)
    if not isinstance(layout, str) or layout not in allowed:
        fix = f"use {' or '.join(map(repr, allowed))} for {dtype}"
        raise OptionError(f"layout is {layout!r}", fix=fix)
    return layout


def in_whole_tiles(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A scalar or a vector counts as a matrix of one row."""
    matrix = (1, 1, *shape)[-2:]
    return (*shape[:-2], *(-(-size // _TILE_SIDE) * _TILE_SIDE for size in matrix))
