"""Puts a decoder's histories inside transformers' cache object, so that `generate` can steer it."""

from typing import Any, NoReturn

import numpy as np
import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer

from tilecast.errors import InputError, UnsupportedError
from tilecast.runtime.decoder import Histories


class CompiledLayers(DynamicLayer):  # type: ignore[misc]
    """Stands for all layers at once. Their keys and values are in the back end's own layout."""

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self.histories, self.batch, self.length = Histories(), 0, 0

    def get_seq_length(self) -> int:
        return self.length

    def crop(self, tokens: int) -> None:
        """A negative number of tokens is removed, and a positive one kept."""
        self.length = min(self.length, tokens) if tokens > 0 else max(self.length + tokens, 0)

    def batch_select_indices(self, indices: Any) -> None:
        if self.length:
            sequences = np.arange(self.batch)[torch.as_tensor(indices).numpy(force=True)]
            self.histories.select(sequences)
            self.batch = len(sequences)

    reorder_cache = batch_select_indices

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(np.arange(self.batch).repeat(repeats))

    def update(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("this cache belongs to a compiled model", fix="start a new one")


def new_cache(is_encoder_decoder: bool) -> Any:
    return (
        EncoderDecoderCache(DynamicCache(), DynamicCache())
        if is_encoder_decoder
        else DynamicCache()
    )


def adopt(cache: Any) -> CompiledLayers:
    """Take over an empty cache in place, or find what an earlier step left in it."""
    own = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
    if type(own) is not DynamicCache:
        problem = f"a compiled model cannot use a {type(own).__name__}"
        raise UnsupportedError(problem, fix="leave the choice of cache to `generate`")
    if not own.layers or not isinstance(own.layers[0], CompiledLayers):
        if own.layers and own.get_seq_length():
            raise InputError("the cache was filled by another model", fix="start with an empty one")
        own.layers = [CompiledLayers()]
    return own.layers[0]
