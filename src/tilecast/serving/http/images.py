"""Images in messages. They come as data URLs, since the server fetches nothing."""

import base64
import io
import math
import re
from collections.abc import Iterable
from typing import Any

from PIL import Image
from pydantic import field_validator

from tilecast.errors import InputError
from tilecast.serving.http.bodies import Part

_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,", re.IGNORECASE)
_FORMATS = "PNG", "JPEG", "WEBP", "GIF"
_MOST_PIXELS = 80_000_000  # in a request: a few kilobytes of PNG can unpack to gigabytes
_LONGEST_SIDE = 65_535  # as in JPEG. A thin image costs by its side, once it is resized


class ImageUrl(Part):
    url: str
    detail: Any = None  # the checkpoint's processor decides

    @field_validator("url")
    @classmethod
    def _holds_its_data(cls, url: str) -> str:
        if not _DATA_URL.match(url):
            raise ValueError("the server fetches no URL; give data:image/png;base64,...")
        return url


def opened(urls: Iterable[ImageUrl]) -> list[Image.Image]:
    """Only their headers are read so far."""
    images: list[Image.Image] = []
    pixels = 0  # counted as they come, since to open a WebP sets aside room for all of it
    for number, given in enumerate(urls, 1):
        try:
            data = base64.b64decode(given.url.partition(",")[2], validate=True)
            images.append(Image.open(io.BytesIO(data), formats=_FORMATS))
        except Image.DecompressionBombError:
            raise _too_large() from None
        except (OSError, ValueError):
            raise InputError(f"image {number} is not PNG, JPEG, WebP or GIF in base64") from None
        if (pixels := pixels + math.prod(images[-1].size)) > _MOST_PIXELS:
            raise _too_large()
        if max(images[-1].size) > _LONGEST_SIDE:
            problem = f"image {number} has over {_LONGEST_SIDE:,} pixels on a side"
            raise InputError(problem, fix="scale it down")
    return images


def _too_large() -> InputError:
    return InputError(f"the images have over {_MOST_PIXELS:,} pixels", fix="scale them down")
