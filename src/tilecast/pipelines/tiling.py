"""Cuts an image into tiles, for an encoder that takes one size."""

import math
from dataclasses import dataclass

from PIL import Image

from tilecast.errors import InputError

Grid = tuple[int, int]  # rows and columns
WHOLE: Grid = 0, 0

_LONGEST_SQUARE = 1 << 13  # pixels on a side


@dataclass(frozen=True)
class Tiling:
    """With no settings, the image is its own one tile."""

    longer_side: int | None = None  # to which the image is first scaled
    side: int | None = None  # of each tile of a grid, which the whole image then follows
    background: list[int] | None = None  # the colour that pads it to a square

    def grids(self) -> list[Grid]:
        """All that `cut` may give."""
        most = -(-(self.longer_side or 0) // self.side) if self.side else 1
        grids = [grid for it in range(1, most + 1) for grid in ((most, it), (it, most))]
        return grids[:-1] if most > 1 else [WHOLE]

    def cut(self, image: Image.Image, resample: int) -> tuple[list[Image.Image], Grid]:
        if self.background is not None:
            image = _squared(image, tuple(self.background))
        if self.longer_side:
            image = image.resize(_scaled(image, self.longer_side, multiple=2), resample)
        if not (side := self.side):
            return [image], WHOLE
        sides = _scaled(image, _rounded_up(max(image.size), side), multiple=side)
        columns, rows = (math.ceil(it / side) for it in sides)
        image = image.resize((columns * side, rows * side), resample)
        if rows == columns == 1:
            return [image], WHOLE
        corners = ((x * side, y * side) for y in range(rows) for x in range(columns))
        tiles = [image.crop((x, y, x + side, y + side)) for x, y in corners]
        return [*tiles, image], (rows, columns)


def _scaled(image: Image.Image, longer: int, multiple: int) -> tuple[int, int]:
    """The width and the height, of which the shorter is rounded up to a multiple."""
    aspect = image.width / image.height
    shorter = max(
        _rounded_up(int(longer / aspect if aspect >= 1 else longer * aspect), multiple), 1
    )
    return (longer, shorter) if aspect >= 1 else (shorter, longer)


def _rounded_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def _squared(image: Image.Image, background: tuple[int, ...]) -> Image.Image:
    if (side := max(image.size)) > _LONGEST_SQUARE:
        problem = f"an image of {image.width} x {image.height} is too large to pad to a square"
        raise InputError(problem, fix=f"scale it to {_LONGEST_SQUARE} pixels or fewer on a side")
    square = Image.new("RGB", (side, side), background)
    square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return square
