"""A transformers image processor as plain settings, which are tried against it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from tilecast.errors import UnsupportedError
from tilecast.hub.export.tokenizers import USE_TRANSFORMERS
from tilecast.ir.dtypes import U8
from tilecast.pipelines.images import ImageSettings

_PROBE_SIZES = (61, 97), (700, 333), (301, 302), (90, 1500)
_TOLERANCE = 1e-5


def image_settings(processor: Any) -> ImageSettings:
    random = np.random.default_rng(0)
    probes = [Image.fromarray(random.integers(0, 256, (*size, 3), U8)) for size in _PROBE_SIZES]
    expected = [np.asarray(processor(it, return_tensors="pt")["pixel_values"][0]) for it in probes]

    def agrees(settings: ImageSettings) -> bool:
        pairs = zip(map(settings.pixels_of, probes), expected, strict=True)
        return all(a.shape == b.shape and np.allclose(a, b, 0, _TOLERANCE) for a, b in pairs)

    with suppress(AttributeError, KeyError, StopIteration, TypeError):  # it has other settings
        return next(filter(agrees, _candidates(processor)))
    problem = f"{type(processor).__name__} does not run without transformers"
    raise UnsupportedError(problem, fix=USE_TRANSFORMERS)


def _candidates(processor: Any) -> Iterator[ImageSettings]:
    if timm := getattr(processor, "data_config", None):
        yield from _of_timm(timm)
        return
    size = _size_in(processor.size) if processor.do_resize else None
    plain = ImageSettings(
        size,
        int(processor.resample),
        _size_in(processor.crop_size) if getattr(processor, "do_center_crop", False) else None,
        processor.rescale_factor if processor.do_rescale else 1,
        np.ravel(processor.image_mean if processor.do_normalize else 0).tolist(),
        np.ravel(processor.image_std if processor.do_normalize else 1).tolist(),
    )
    yield plain
    if isinstance(size, int) and (share := getattr(processor, "crop_pct", None)):
        yield replace(plain, size=int(size / share), crop=(size, size))
        yield replace(plain, size=(size, size))


def _of_timm(config: dict[str, Any]) -> Iterator[ImageSettings]:
    crop = tuple(config["input_size"][1:])
    sides = tuple(math.floor(side / config["crop_pct"]) for side in crop)
    resample = int(Image.Resampling[config["interpolation"].upper()])
    for size in (sides[0], sides):
        yield ImageSettings(size, resample, crop, 1 / 255, config["mean"], config["std"], True)


def _size_in(size: Any) -> Any:
    return size.get("shortest_edge") or (size["height"], size["width"])
