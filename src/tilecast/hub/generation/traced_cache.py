"""The cache that a model sees while its step is traced. All that it holds is an input."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import DynamicCache, cache_utils
from transformers.cache_utils import DynamicLayer

from tilecast.errors import UnsupportedError
from tilecast.hub.generation.examples import WINDOWED_PAST

WITHOUT_CACHE = "generate with use_cache=False, which is slower"

_OF_KEYS = "DynamicLayer", "DynamicSlidingWindowLayer"
_OF_BOTH = "LinearAttentionAndFullAttentionLayer", "LinearAttentionAndSlidingWindowAttentionLayer"
_OF_STATE, _EMPTY = "LinearAttentionLayer", "DummyLayer"
_RecurrentBase: Any = getattr(cache_utils, _OF_STATE, object)  # early releases of version 5 lack it


class _KeysLayer(DynamicLayer):  # type: ignore[misc]
    """Never asks whether it is empty, and never drops what a sliding window hides."""

    def __init__(self, past: torch.Tensor) -> None:
        DynamicLayer.__init__(self)
        self._past = past[:, None, :, None]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        return tuple(
            torch.cat([self._past.expand(-1, new.shape[1], -1, new.shape[3]), new], 2)
            for new in (keys, values)
        )

    def get_seq_length(self) -> Any:
        return self._past.shape[2]


class _StateLayer(_RecurrentBase):  # type: ignore[misc]
    """Has the last inputs of short convolutions, and recurrent state. Zeros stand for no past."""

    def __init__(
        self, past: torch.Tensor, number: int, count: int, given: Mapping[str, torch.Tensor]
    ) -> None:
        _RecurrentBase.__init__(self, number_of_states=count)
        self._length, self._number = past.shape[1], number
        for name, (states, at) in self._places().items():
            if name in given:
                states[at], self.has_previous_state[at] = given[name].clone(), True

    @property
    def held(self) -> dict[str, torch.Tensor]:
        places = self._places().items()
        return {name: states[at] for name, (states, at) in places if states[at] is not None}

    def update_conv_state(
        self, new: torch.Tensor, state_idx: int = 0, conv_kernel_size: int | None = None, **_: Any
    ) -> torch.Tensor:
        if (old := self.conv_states[state_idx]) is None:
            old = new.new_zeros(*new.shape[:-1], conv_kernel_size or new.shape[-1])
        joined = torch.cat([old, new], -1)
        self.conv_states[state_idx] = joined.narrow(-1, new.shape[-1], old.shape[-1])
        return joined

    def update_recurrent_state(self, new: torch.Tensor, state_idx: int = 0, **_: Any) -> Any:
        self.recurrent_states[state_idx] = new
        return new

    def get_seq_length(self) -> Any:
        return self._length

    def increase_count(self, state_idx: int) -> None:
        """The caller counts the tokens."""

    def _places(self) -> dict[str, tuple[dict[int, Any], int]]:
        kinds = {"convolution": self.conv_states, "recurrent": self.recurrent_states}
        return {
            f"{kind}_state_{self._number}_{at}": (states, at)
            for kind, states in kinds.items()
            for at in states
        }


class _HybridLayer(_StateLayer, _KeysLayer):
    def __init__(self, past: torch.Tensor, *others: Any) -> None:
        _KeysLayer.__init__(self, past)
        _StateLayer.__init__(self, past, *others)


def own_layers(model: Any) -> Sequence[Any]:
    """Those of the cache that transformers would make for the model."""
    layers = DynamicCache(config=model.config.get_text_config(decoder=True)).layers
    for kind in (type(layer).__name__ for layer in layers):
        if kind not in (*_OF_KEYS, *_OF_BOTH, _OF_STATE, _EMPTY):
            problem = f"{type(model).__name__} keeps its past in a {kind}, which is not supported"
            raise UnsupportedError(problem, fix=WITHOUT_CACHE)
    return layers


def has_fixed_state(layers: Sequence[Any]) -> bool:
    return any(type(layer).__name__ in (*_OF_BOTH, _OF_STATE) for layer in layers)


def has_keys(layers: Sequence[Any]) -> bool:
    return not layers or any(type(layer).__name__ in (*_OF_KEYS, *_OF_BOTH) for layer in layers)


def window_of(layer: Any) -> int | None:
    return getattr(layer, "sliding_window", None)


def traced_cache(
    layers: Sequence[Any], past: torch.Tensor, others: Mapping[str, torch.Tensor]
) -> DynamicCache:
    """In the place of one with those layers. `past` is [batch, positions].

    `others` has the state of fixed size, and the pasts of sliding windows.
    """

    def stand_in(number: int, layer: Any) -> Any:
        own = others.get(f"{WINDOWED_PAST}{window_of(layer)}", past)
        for size, same in zip(own.shape, past.shape, strict=True):
            torch._check(size == same)
        if (kind := type(layer).__name__) in _OF_KEYS:
            return _KeysLayer(own)
        if kind == _EMPTY:
            return layer
        ours = _StateLayer if kind == _OF_STATE else _HybridLayer
        return ours(own, number, layer.number_of_states, others)

    cache = DynamicCache()
    cache.layers += (stand_in(*pair) for pair in enumerate(layers))
    cache.layer_class_to_replicate = lambda: _KeysLayer(past)
    return cache


def states_in(cache: DynamicCache) -> dict[str, torch.Tensor]:
    """By the names under which `traced_cache` takes them."""
    layers = (layer for layer in cache.layers if isinstance(layer, _StateLayer))
    return {name: state for layer in layers for name, state in layer.held.items()}
