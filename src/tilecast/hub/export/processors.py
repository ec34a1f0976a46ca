"""A transformers processor of texts with images as plain settings, which are tried against it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast.errors import InputError
from tilecast.hub.export.image_processors import probe_images
from tilecast.hub.export.tokenizers import needs_transformers
from tilecast.pipelines.generation.images import PromptImages
from tilecast.pipelines.images import ImageSettings
from tilecast.pipelines.tiling import WHOLE, Tiling
from tilecast.pipelines.tokenizer import Tokenizer, TokenizerSettings

_PLAIN = "input_ids", "attention_mask", "pixel_values"


def with_templates_of(processor: Any, tokenizer: TokenizerSettings) -> TokenizerSettings:
    if not (templates := processor.chat_template):
        return tokenizer
    named = {"default": templates} if isinstance(templates, str) else dict(templates)
    return replace(tokenizer, chat_templates=named, has_processor=True)


def prompt_images(
    processor: Any, tiles: tuple[ImageSettings, Tiling], tokenizer: Tokenizer, place: int
) -> tuple[PromptImages, list[str]]:
    """The settings, and the names of the inputs that are 1 at the places of images."""
    # Each of these means that the processor works in another way.
    with suppress(AttributeError, InputError, KeyError, TypeError, ValueError):
        settings = _candidate(processor, tiles, tokenizer, place)
        images, mark = probe_images()[:2], settings.mark
        text = f"Compare {mark} with this:\n{mark}What differs?"
        ours = settings.tokenized(tokenizer, text, images)
        theirs = processor(text=[text], images=[images], return_tensors="np")
        is_whole = all({*ours.tokens[it.start : it.stop]} == {place} for it in ours.tiles)
        if is_whole and ours.tokens == theirs["input_ids"][0].tolist():
            return settings, _marks_in(theirs, place)
    raise needs_transformers(processor)


def _candidate(
    processor: Any, tiles: tuple[ImageSettings, Tiling], tokenizer: Tokenizer, place: int
) -> PromptImages:
    sample, spellings = dict(processor.image_processor(probe_images()[0])), {}
    for rows, columns in tiles[1].grids():
        grid = {"rows": [[rows]], "cols": [[columns]]}
        spellings[f"{rows}x{columns}"] = processor.replace_image_token(sample | grid, 0)
    count = 1 if (rows, columns) == WHOLE else rows * columns + 1
    places = tokenizer.encode(spellings[f"{rows}x{columns}"]).ids.count(place) // count
    if places < 2:  # the scheduler takes a lone unread token for one to decode
        raise ValueError("too few places")
    leading_axes = np.ndim(sample["pixel_values"]) - 3
    return PromptImages(*tiles, processor.image_token, spellings, place, places, leading_axes)


def _marks_in(inputs: Mapping[str, Any], place: int) -> list[str]:
    is_place = inputs["input_ids"] == place
    others = {name: it for name, it in inputs.items() if name not in _PLAIN}
    marks = [name for name, it in others.items() if np.array_equal(it, is_place)]
    for name in others.keys() - marks:
        if not name.endswith("mask") or not others[name].all():
            raise ValueError(f"the model needs {name}")
    return marks
