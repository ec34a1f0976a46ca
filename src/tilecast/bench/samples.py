"""Real text and photographs, in two parts that share nothing: one to measure, one to calibrate.

The error of 8-bit activations depends on their outliers, which noise does not have.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tilecast.bench.documents import read_text
from tilecast.errors import FileError, InputError
from tilecast.extras import require_extra
from tilecast.hub.loading import load, load_tokenizer
from tilecast.ir.dtypes import F32, I64, Array
from tilecast.pipelines.images import read_image

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# scikit-image ships these, and credits each in `skimage.data`.
_PHOTOGRAPHS = (
    *("chelsea.png", "astronaut.png", "motorcycle_left.png"),
    *("coffee.png", "rocket.jpg", "ihc.png"),
    *("camera.png", "hubble_deep_field.jpg", "coins.png"),
    *("brick.png", "grass.png", "retina.jpg"),
)
_MEASURED_EVERY = 3  # photographs
_SHORTEST_PARAGRAPH = 200  # characters; shorter ones are mostly captions and notes
_CHARACTERS_A_TOKEN = 10  # more than any tokenizer averages


@dataclass(frozen=True)
class Samples:
    """From the user's files, or else from Python's language reference and scikit-image."""

    text: Path | None = None
    images: Path | None = None  # a folder

    def __str__(self) -> str:
        return " and ".join(path.name for path in (self.text, self.images) if path) or "real inputs"

    def tokens(self, model: str, lengths: Sequence[int], width: int, calibrates: bool) -> Array:
        """A row for each length, padded on the right, from places spread over half of the text."""
        tokenizer, whole = load_tokenizer(model), read_text(self.text) if self.text else _prose()
        text = whole[len(whole) // 2 :] if calibrates else whole[: len(whole) // 2]
        window = width * _CHARACTERS_A_TOKEN
        starts = np.linspace(0, max(len(text) - window, 0), len(lengths), endpoint=False, dtype=int)
        ids = np.full((len(lengths), width), tokenizer.pad_token_id or 0, I64)
        for row, start, length in zip(ids, starts, lengths, strict=True):
            row[:length] = self._first_tokens(tokenizer, text[start : start + window], length)
        return ids

    def pixels(self, model: str, count: int, calibrates: bool) -> Array:
        """Seeded square crops of the photographs in turn, through the model's own processor."""
        paths = [
            path
            for number, path in enumerate(self._photographs())
            if bool(number % _MEASURED_EVERY) == calibrates
        ]
        random = np.random.default_rng(0)
        processor = load("AutoImageProcessor", model, backend="pil")
        crops = (_crop(read_image(paths[at % len(paths)]), random) for at in range(count))
        pixels = [processor(crop, return_tensors="np")["pixel_values"] for crop in crops]
        return np.concatenate(pixels, dtype=F32)

    def _first_tokens(
        self, tokenizer: PreTrainedTokenizerBase, text: str, length: int
    ) -> list[int]:
        ids = tokenizer(text, truncation=True, max_length=length)["input_ids"][:length]
        if len(ids) < length:
            problem = f"half of the text has fewer than {length} tokens"
            raise InputError(problem, at=self.text, fix="give a longer one with --text")
        return ids

    def _photographs(self) -> list[Path]:
        if self.images is None:
            require_extra("bench", "skimage")
            folder = Path(str(distribution("scikit-image").locate_file("skimage/data")))
            return [folder / name for name in _PHOTOGRAPHS]
        suffixes = Image.registered_extensions()
        paths = sorted(path for path in self.images.glob("*") if path.suffix.lower() in suffixes)
        if len(paths) < 2:
            raise FileError("this is no folder of two images or more", at=self.images)
        return paths


def _prose() -> str:
    """The running text of what `help()` shows, less its headings, grammar and examples."""
    from pydoc_data.topics import topics

    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    kept = (
        " ".join(paragraph.split())
        for paragraph in paragraphs
        if len(paragraph) >= _SHORTEST_PARAGRAPH and paragraph[0].isupper() and paragraph[-1] == "."
    )
    return "\n\n".join(dict.fromkeys(kept))  # some topics contain others


def _crop(image: Image.Image, random: np.random.Generator) -> Image.Image:
    side = max(round(min(image.size) * random.uniform(0.6, 1)), 1)
    left, top = (int(random.integers(size - side, endpoint=True)) for size in image.size)
    return image.crop((left, top, left + side, top + side))
