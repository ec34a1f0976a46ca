"""Images in prompts. Each becomes tiles, and each tile fills a run of places among the tokens."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from PIL import Image

from tilecast.errors import InputError
from tilecast.ir.dtypes import Array
from tilecast.pipelines.chat import Messages
from tilecast.pipelines.generation.decoder import Tile
from tilecast.pipelines.images import ImageSettings, read_image
from tilecast.pipelines.tiling import Tiling
from tilecast.pipelines.tokenizer import Tokenizer

MOST_IMAGES = 64  # in one prompt
_SOURCES = "image", "path"  # the keys under which a message's part may hold its image


class TokenizedPrompt(NamedTuple):
    tokens: list[int]
    tiles: Sequence[Tile] = ()


@dataclass(frozen=True)
class PromptImages:
    """What the checkpoint's processor does, as settings."""

    tile: ImageSettings
    tiling: Tiling
    mark: str  # stands for one image in the text of a prompt
    spellings: Mapping[str, str]  # what takes the mark's place, by the rows and columns of a grid
    place: int  # the token that features replace
    places: int  # for each tile
    leading_axes: int  # that the encoder takes before a tile's channels

    @staticmethod
    def of(described: Mapping[str, Any]) -> "PromptImages":
        parts = {
            "tile": ImageSettings(**described["tile"]),
            "tiling": Tiling(**described["tiling"]),
        }
        return PromptImages(**{**described, **parts})

    def tokenized(
        self,
        tokenizer: Tokenizer,
        text: str,
        images: Sequence[Any],
        with_special_tokens: bool = True,
        most_tokens: int | None = None,
    ) -> TokenizedPrompt:
        if len(images) > MOST_IMAGES:
            raise InputError(f"the prompt has over {MOST_IMAGES} images")
        if (marks := text.count(self.mark)) != len(images):
            problem = f"the prompt has places for {marks} images, and {len(images)} were given"
            raise InputError(problem, fix=f"give one for each {self.mark} in its text")
        tiles: list[Image.Image] = []
        spelled, *rest = text.split(self.mark)
        for image, after in zip(images, rest, strict=True):
            parts, (rows, columns) = self.tiling.cut(read_image(image), self.tile.resample)
            tiles += map(self.tile.fitted, parts)
            if most_tokens and len(tiles) * self.places > most_tokens:
                problem = (
                    f"the images alone need over the {most_tokens} tokens that the model takes"
                )
                raise InputError(problem, fix="give fewer")
            spelled += self.spellings[f"{rows}x{columns}"] + after
        tokens = tokenizer.encode(spelled, with_special_tokens=with_special_tokens).ids
        return TokenizedPrompt(tokens, self._placed(tiles, tokens))

    def _placed(self, tiles: Sequence[Image.Image], tokens: Sequence[int]) -> list[Tile]:
        found = [at for at, token in enumerate(tokens) if token == self.place]
        if len(found) != (filled := len(tiles) * self.places):
            problem = f"the prompt has {len(found)} image tokens, and its images fill {filled}"
            raise InputError(problem, fix="leave that token out of the text")
        return [
            Tile(start, start + self.places, _key_of(tile), partial(self.pixels_of, tile))
            for start, tile in zip(found[:: self.places], tiles, strict=True)
        ]

    def pixels_of(self, tile: Image.Image) -> Array:
        return self.tile.normalised(tile)[(None,) * self.leading_axes]


def images_in(messages: Messages) -> list[Any]:
    """Those that the parts of the messages hold. A part may also be only a place for one."""
    images = []
    for part in _parts_of(messages):
        if part.get("type") == "image_url" or (part.get("type") == "image" and "url" in part):
            fix = "give {'type': 'image', 'image': ...} with a path, bytes or a Pillow image"
            raise InputError("a pipeline fetches no image from a URL", fix=fix)
        if part.get("type") == "image":
            images += [part[key] for key in _SOURCES if key in part][:1]
    return images


def _parts_of(messages: Messages) -> Iterable[Mapping[str, Any]]:
    contents = (message.get("content") for message in messages if isinstance(message, Mapping))
    listed = (content for content in contents if isinstance(content, list | tuple))
    return (part for content in listed for part in content if isinstance(part, Mapping))


def _key_of(tile: Image.Image) -> int:
    """Negative, so that it is no token."""
    digest = hashlib.sha256(tile.tobytes()).digest()
    return ~(int.from_bytes(digest[:8], "little") >> 1)
