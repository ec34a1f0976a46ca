"""Reads images with Pillow, and resizes, crops and normalises them as a checkpoint asks."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tilecast.errors import FileError, InputError, first_line
from tilecast.ir.dtypes import F32, F64, U8, Array

_MOST_PIXELS = 1 << 27  # once resized, which a very thin image could make huge


@dataclass(frozen=True)
class ImageSettings:
    size: Sequence[int] | int | None  # a height and a width, or the shorter side
    resample: int
    crop: Sequence[int] | None  # a height and a width, from the centre
    scale: float
    mean: Sequence[float]
    deviation: Sequence[float]
    rounds_the_margin: bool = False  # as torchvision does, where transformers rounds down

    def pixels_of(self, image: Image.Image) -> Array:
        """Channels, height and width."""
        return self.normalised(self.fitted(image))

    def fitted(self, image: Image.Image) -> Image.Image:
        if self.size is not None:
            height, width = self._resized(image.height, image.width)
            if height * width > _MOST_PIXELS:
                raise InputError(f"an image of {image.width} x {image.height} is too thin")
            image = image.resize((width, height), self.resample)
        if self.crop is not None:
            height, width = self.crop
            top, left = map(self._margin, (image.height - height, image.width - width))
            image = image.crop((left, top, left + width, top + height))
        return image

    def normalised(self, image: Image.Image) -> Array:
        scaled = (np.asarray(image, F64) * self.scale).astype(F32)
        normal = (scaled - np.array(self.mean, F32)) / np.array(self.deviation, F32)
        return normal.transpose(2, 0, 1)

    def _resized(self, height: int, width: int) -> Sequence[int]:
        if not isinstance(self.size, int):
            return self.size or (height, width)
        longer = int(self.size * max(height, width) / min(height, width))
        return (self.size, longer) if height <= width else (longer, self.size)

    def _margin(self, excess: int) -> int:
        return round(excess / 2) if self.rounds_the_margin else excess // 2


def is_image(given: object) -> bool:
    is_array = isinstance(given, np.ndarray) and given.ndim < 4
    return is_array or isinstance(given, str | os.PathLike | bytes | Image.Image)


def read_image(given: Any) -> Image.Image:
    """In RGB and upright, from a path, a file's bytes, an image of Pillow or an array of bytes."""
    if not is_image(given) or (isinstance(given, np.ndarray) and given.dtype != U8):
        fix = "give a path, a file's bytes, a Pillow image or an array of uint8"
        raise InputError(f"the image is {getattr(given, 'dtype', type(given).__name__)}", fix=fix)
    is_path = isinstance(given, str | os.PathLike)
    try:
        if isinstance(given, np.ndarray | Image.Image):
            return _upright(Image.fromarray(given) if isinstance(given, np.ndarray) else given)
        with Image.open(Path(given).expanduser() if is_path else io.BytesIO(given)) as image:
            return _upright(image)
    except Exception as error:  # each of Pillow's decoders has its own
        reason = getattr(error, "strerror", None) or first_line(error)
        raise FileError(f"cannot read the image: {reason}", at=given if is_path else "") from None


def _upright(image: Image.Image) -> Image.Image:
    if not image.width or not image.height:
        raise ValueError("it has no pixels")
    return ImageOps.exif_transpose(image).convert("RGB")
