"""The functions with which a generator reads images: an encoder of one tile, and a step for it."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.eager import eager
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.internals import pytree
from tilecast.hub.export.generation import step_inputs
from tilecast.hub.export.tokenizers import USE_TRANSFORMERS
from tilecast.hub.generation.paging import with_kv_cache
from tilecast.hub.generation.step import cache_argument, import_step
from tilecast.hub.records import MEDIA, as_plain, as_records
from tilecast.ir.dtypes import Array
from tilecast.pipelines.generation.decoder import FEATURES
from tilecast.runtime.module import ImportedModel

_TRIAL = "..tt..tt.", (4, 8)  # text and tiles, and where its chunks end
_TOLERANCE = 1e-4


class TileReader:
    """A model whose prompts are read a tile at a time."""

    def __init__(self, model: Any, pixels: Array, place: int) -> None:
        self._model, self._place = model, place
        # The whole model stands for its encoder, so that weights keep their names.
        self.encoder = copy.copy(model)
        self.encoder.forward = self._record_of
        with eager(self.encoder) as run, torch.no_grad():
            record = run(Example.of(self.encoder, {"pixel_values": pixels}))
        self._leaves, self._structure = pytree.tree_flatten(record)
        self.encoder.forward = lambda pixel_values: _tensors_in(self._record_of(pixel_values))

    def step(self, marks: Mapping[str, bool], fallback: bool) -> ImportedModel:
        """`marks` are as `Sight` has them."""
        inputs = step_inputs(self._model)
        inputs[FEATURES] = _tensors_in(self._leaves)
        inputs["attention_mask"] = longer = inputs["input_ids"].repeat(1, 2)
        inputs |= {name: longer if it else inputs["input_ids"] for name, it in marks.items()}
        return with_kv_cache(import_step(self._model, inputs, fallback, self._arguments))

    def marks(self, names: Sequence[str]) -> dict[str, bool]:
        """Whether each covers the past too: whichever makes chunks agree with a whole prompt."""
        for has_past in (True, False) if names else (True,):
            if self._reads_in_chunks(marks := dict.fromkeys(names, has_past)):
                return marks
        problem = f"{type(self._model).__name__} cannot read a prompt one image at a time"
        raise UnsupportedError(problem, fix=USE_TRANSFORMERS)

    def _record_of(self, pixel_values: torch.Tensor) -> Any:
        record = self.encoder.base_model.get_image_features(pixel_values, return_dict=True)
        fields = as_plain({MEDIA: {"image": record}})[MEDIA]["image"]
        return {name: it for name, it in fields.items() if name != "last_hidden_state"}

    def _arguments(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(inputs)
        features = iter(given.pop(FEATURES))
        leaves = [next(features) if torch.is_tensor(it) else it for it in self._leaves]
        return as_records(given | {MEDIA: {"image": self._structure.unflatten(leaves)}})

    def _reads_in_chunks(self, marks: Mapping[str, bool]) -> bool:
        """On short tiles, made of the first rows of the real one's features."""
        kinds, ends = _TRIAL
        is_place = torch.tensor([[kind == "t" for kind in kinds]])
        ids = torch.where(is_place, self._place, torch.arange(len(kinds)) + (self._place < 16) * 16)

        def logits_after(spans: Sequence[tuple[int, int]]) -> torch.Tensor:
            cache, name = None, cache_argument(self._model)
            for start, stop in spans:
                given: dict[str, Any] = {"input_ids": ids[:, start:stop]}
                first, last = int(is_place[:, :start].sum()), int(is_place[:, :stop].sum())
                if last > first:
                    rows = [it[..., first:last, :] for it in _tensors_in(self._leaves)]
                    given = self._arguments(given | {FEATURES: rows})
                    given |= {
                        key: is_place[:, 0 if it else start : stop].long()
                        for key, it in marks.items()
                    }
                result = type(trial).forward(trial, **given, **{name: cache}, use_cache=True)
                cache = result[name]
            return result.logits[0, -1]

        trial, chunks = copy.copy(self._model), [*zip((0, *ends), (*ends, len(kinds)), strict=True)]
        trial.forward = lambda _: (logits_after([(0, len(kinds))]), logits_after(chunks))
        with eager(trial) as run, torch.no_grad():
            try:
                whole, chunked = run(Example.of(trial, (ids,)))
            except Exception:  # whatever the model's code raises
                return False
        return bool((whole - chunked).norm() <= _TOLERANCE * whole.norm())


def _tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if torch.is_tensor(leaf)]
