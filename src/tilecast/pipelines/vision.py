"""Labels and embeddings of images."""

from collections.abc import Callable, Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np

from tilecast.compiler import program_for
from tilecast.ir.dtypes import F32, Array
from tilecast.pipelines.images import ImageSettings, is_image, read_image
from tilecast.pipelines.labels import LabelSettings
from tilecast.pipelines.pipeline import Pipeline, one_or_many
from tilecast.runtime.module import FORWARD, Module

_IMAGES_IN_A_BATCH = 16


class _ImagePipeline(Pipeline):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._processor = ImageSettings(**module.pipeline["images"])
        self._program = self._kept(program_for(module, FORWARD))

    def _rows(self, images: list[Any], field_of: Callable[[Any], Any]) -> list[Array]:
        def rows() -> Iterator[Array]:
            pixels = (self._processor.pixels_of(read_image(image)) for image in images)
            for _, alike in groupby(pixels, np.shape):
                while batch := [*islice(alike, _IMAGES_IN_A_BATCH)]:
                    yield from np.asarray(field_of(self._program(pixel_values=np.stack(batch))))

        return self._steady.while_reading(list, rows())


class ImageClassification(_ImagePipeline):
    task = "image-classification"

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.settings = LabelSettings(**module.pipeline["settings"])

    def __call__(self, images: Any, *, top_k: int | None = 5) -> Any:
        """The likeliest labels of an image, or of each in a list."""

        def labels(listed: list[Any]) -> list[Any]:
            rows = self._rows(listed, lambda result: result["logits"])
            return [self.settings.likeliest(row, top_k) for row in rows]

        return one_or_many(images, is_image(images), labels)


class ImageEmbedding(_ImagePipeline):
    task = "image-embedding"

    def __call__(self, images: Any) -> Array:
        """The pooled state of an image, or else that of its first patch; or a row for each."""

        def pooled(result: Any) -> Any:
            has_pooler = "pooler_output" in result
            return result["pooler_output"] if has_pooler else result["last_hidden_state"][:, 0]

        def vectors(listed: list[Any]) -> Array:
            return np.array([row.ravel() for row in self._rows(listed, pooled)], F32)

        return one_or_many(images, is_image(images), vectors)
