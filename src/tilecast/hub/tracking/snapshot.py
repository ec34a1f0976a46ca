"""All that a trace of a model depends on: as a fingerprint, and as a quick test for changes."""

from __future__ import annotations

import hashlib
from typing import Any

import torch

from tilecast.frontends.pytorch.mapped import MappedParameter, source_of
from tilecast.hub.tracking.walk import Walk, has_values
from tilecast.runtime.tensors import to_numpy
from tilecast.runtime.weights.overlaps import overlaps_in
from tilecast.runtime.weights.watch import TensorWatch


class Snapshot:
    """A model as it was at one moment. Two with one `fingerprint` differ only in their weights.

    The fingerprint `is_portable` if it means the same in another process, which it does not once
    the model has code of the user's own. `hooks` describes each module's hooks, by its name.
    """

    def __init__(self, model: torch.nn.Module, model_class: type) -> None:
        state = model.state_dict(keep_vars=True)
        self.weights = {name: it for name, it in state.items() if has_values(it)}
        parts = dict(model.named_modules(remove_duplicate=False))
        walk = Walk(parts, self.weights)
        self.hooks = {name: walk.hooks_of(it) for name, it in parts.items() if it is not model}
        description = [walk.root(model, model_class), self.hooks]
        description += (walk.module(it) for it in parts.values() if it is not model)
        # A mapped parameter cannot change while it stays one.
        self._sources = {name: source_of(it) for name, it in self.weights.items()}
        self._mapped = [it for it in self.weights.values() if type(it) is MappedParameter]
        self._held = {name: it for name, it in self.weights.items() if not self._sources[name]}
        self._places, self._tensors = walk.places, [*self._held.values(), *walk.other_tensors]
        # Under one name each, as the walk has seen which names are tied, mapped or not.
        tensors = {id(it): (name, it) for name, it in self._held.items()}
        tensors |= {id(it): (f" {at}", it) for at, it in enumerate(walk.other_tensors)}
        arrays = {name: to_numpy(it, "") for name, it in tensors.values()}
        description.append(sorted(overlaps_in(arrays)))  # a program keeps their ties
        self.fingerprint = hashlib.sha256(repr(description).encode()).hexdigest()
        self.is_portable = walk.is_portable

        self._places.remember()
        self._watch = TensorWatch(self._tensors)

    def is_current(self, *, with_samples: bool = True) -> bool:
        """Cheap enough for every token, without the samples of the weights' values."""
        is_alike = self._places.are_unchanged() and {*map(type, self._mapped)} <= {MappedParameter}
        return is_alike and self._watch.is_current(self._tensors, with_samples=with_samples)

    def weights_changed_since(self, earlier: Snapshot) -> dict[str, torch.Tensor]:
        old, new = earlier._stamps(), self._stamps()
        return {name: it for name, it in self.weights.items() if new[name] != old.get(name)}

    def _stamps(self) -> dict[str, Any]:
        return self._sources | dict(zip(self._held, self._watch.stamps(), strict=False))
