"""A transformers image processor as plain settings, which are tried against it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from tilecast.hub.export.tokenizers import needs_transformers
from tilecast.ir.dtypes import U8
from tilecast.pipelines.images import ImageSettings
from tilecast.pipelines.tiling import Tiling

_PROBE_SIZES = (61, 97), (700, 333), (301, 302), (90, 1500)
_TOLERANCE = 1e-5


def image_settings(processor: Any) -> ImageSettings:
    return _first_alike(processor, ((it, Tiling()) for it in _candidates(processor)))[0]


def tile_settings(processor: Any) -> tuple[ImageSettings, Tiling]:
    """For a processor that gives one or more tiles, all of one size."""
    return _first_alike(processor, _tilings(processor))


def probe_images() -> list[Image.Image]:
    random = np.random.default_rng(0)
    return [Image.fromarray(random.integers(0, 256, (*size, 3), U8)) for size in _PROBE_SIZES]


def _first_alike(
    processor: Any, candidates: Iterator[tuple[ImageSettings, Tiling]]
) -> tuple[ImageSettings, Tiling]:
    def agrees(candidate: tuple[ImageSettings, Tiling]) -> bool:
        settings, tiling = candidate
        for probe in probe_images():
            ours = np.stack([*map(settings.pixels_of, tiling.cut(probe, settings.resample)[0])])
            theirs = np.asarray(processor(probe, return_tensors="pt")["pixel_values"])
            is_alike = ours.size == theirs.size and ours.shape[1:] == theirs.shape[-3:]
            if not is_alike or not np.allclose(ours, theirs.reshape(ours.shape), 0, _TOLERANCE):
                return False
        return True

    with suppress(AttributeError, KeyError, StopIteration, TypeError):  # it has other settings
        return next(filter(agrees, candidates))
    raise needs_transformers(processor)


def _tilings(processor: Any) -> Iterator[tuple[ImageSettings, Tiling]]:
    if largest := getattr(processor, "max_image_size", None):
        side, longer = largest["longest_edge"], processor.size["longest_edge"]
        grid = Tiling(longer, side if processor.do_image_splitting else None)
        yield _resized_to(processor, (side, side)), grid
        return
    for settings in _candidates(processor):
        if settings.crop or not isinstance(settings.size, int | None):  # or tiles would differ
            yield settings, Tiling()
            yield settings, Tiling(background=[int(it * 255) for it in settings.mean])


def _candidates(processor: Any) -> Iterator[ImageSettings]:
    if timm := getattr(processor, "data_config", None):
        yield from _of_timm(timm)
        return
    size = _size_in(processor.size) if processor.do_resize else None
    yield (plain := _resized_to(processor, size))
    if isinstance(size, int) and (share := getattr(processor, "crop_pct", None)):
        yield replace(plain, size=int(size / share), crop=(size, size))
        yield replace(plain, size=(size, size))


def _resized_to(processor: Any, size: Any) -> ImageSettings:
    return ImageSettings(
        size,
        int(processor.resample),
        _size_in(processor.crop_size) if getattr(processor, "do_center_crop", False) else None,
        processor.rescale_factor if processor.do_rescale else 1,
        np.ravel(processor.image_mean if processor.do_normalize else 0).tolist(),
        np.ravel(processor.image_std if processor.do_normalize else 1).tolist(),
    )


def _of_timm(config: dict[str, Any]) -> Iterator[ImageSettings]:
    crop = tuple(config["input_size"][1:])
    sides = tuple(math.floor(side / config["crop_pct"]) for side in crop)
    resample = int(Image.Resampling[config["interpolation"].upper()])
    for size in (sides[0], sides):
        yield ImageSettings(size, resample, crop, 1 / 255, config["mean"], config["std"], True)


def _size_in(size: Any) -> Any:
    return size.get("shortest_edge") or (size["height"], size["width"])
