"""Puts a KV cache inside transformers' cache object, so that `generate` can steer it."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer

from tilecast.errors import InputError, UnsupportedError
from tilecast.ir.dtypes import Array
from tilecast.runtime.kv_cache.sequences import CachedSequence, KVCache


@dataclass
class DeferredPrompt:
    """A call whose keys and values have not been computed yet."""

    inputs: dict[str, Any]
    revision: str  # of the model, when it took the call
    sequences: Array  # those of its batch that are still wanted


class CompiledLayers(DynamicLayer):  # type: ignore[misc]
    """Stands for all layers at once. Their keys and values are in the back end's own layout."""

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self.sequences: list[CachedSequence] = []
        self.batch, self.length = 0, 0
        self.deferred: DeferredPrompt | None = None
        self.owner: str | None = None

    def get_seq_length(self) -> int:
        return self.length

    def crop(self, tokens: int) -> None:
        """A negative number of tokens is removed, and a positive one kept."""
        self.keep(min(self.length, tokens) if tokens > 0 else max(self.length + tokens, 0))

    def keep(self, length: int) -> None:
        for sequence in self.sequences:
            sequence.truncate(int(length))
        self.length = int(length)

    def sequences_for(self, batch: int) -> list[CachedSequence]:
        """An empty cache takes a batch of any size."""
        if not self.length:
            cache = KVCache()
            self.sequences = [cache.sequence() for _ in range(batch)]
        return self.sequences

    def batch_select_indices(self, indices: Any) -> None:
        if self.length:
            sequences = np.arange(self.batch)[torch.as_tensor(indices).numpy(force=True)]
            dropped = self.sequences
            self.sequences = [dropped[at].fork() for at in sequences] if dropped else []
            for sequence in dropped:
                sequence.clear()
            if self.deferred is not None:
                self.deferred.sequences = self.deferred.sequences[sequences]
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


def adopt(cache: Any, owner: str) -> CompiledLayers:
    """Take over an empty cache in place, or find what an earlier step of `owner` left in it."""
    own = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
    if type(own) is not DynamicCache:
        problem = f"a compiled model cannot use a {type(own).__name__}"
        raise UnsupportedError(problem, fix="leave the choice of cache to `generate`")
    layers = own.layers[0] if own.layers else None
    if isinstance(layers, CompiledLayers) and layers.owner == owner:
        return layers
    if layers is not None and (own.get_seq_length() or getattr(layers, "deferred", None)):
        raise InputError("the cache was filled by another model", fix="start with an empty one")
    layers = CompiledLayers()
    layers.owner, own.layers = owner, [layers]
    return layers
