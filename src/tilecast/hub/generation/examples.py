"""Inputs for a step, of the kind that `generate` gave, at any sizes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tilecast.hub.records import ENCODER_FIELD
from tilecast.pipelines.generation.decoder import ENCODED
from tilecast.runtime.tensors import is_tensor

PAST = "past"  # [batch, positions]: spread over heads, it stands for every past key and value
WINDOWED_PAST = "past_in_window_"  # with the size of a sliding window: the same, for its layers
_OWN_SIZES = "own"


@dataclass(frozen=True)
class StepSizes:
    batch: Any
    new: Any
    past: Any
    kept: Any  # positions that get logits
    source: Any  # the encoder's length
    frames: Any  # the length of its mask, where the encoder shortens what it is given


# The sizes of an input's leading axes, by its role. None keeps the size that it has.
_AXES: dict[str, Callable[[StepSizes], tuple[Any, ...]]] = {
    "new": lambda sizes: (sizes.batch, sizes.new),
    "new on several axes": lambda sizes: (None, sizes.batch, sizes.new),
    "all": lambda sizes: (sizes.batch, sizes.past + sizes.new),
    "past": lambda sizes: (sizes.batch, sizes.past),
    "kept": lambda sizes: (sizes.kept,),
    "source": lambda sizes: (sizes.batch, sizes.source),
    "frames": lambda sizes: (sizes.batch, sizes.frames),
    "state": lambda sizes: (sizes.batch,),
}


def roles_of(inputs: Mapping[str, Any]) -> dict[str, str]:
    """What each input goes with. One that goes with no tokens, as an image, has its own sizes."""
    prefix = "decoder_" if ENCODED in inputs else ""
    tokens = inputs.get(f"{prefix}input_ids", inputs.get(f"{prefix}inputs_embeds"))
    mask = inputs.get(mask_name := f"{prefix}attention_mask", tokens)

    def role(name: str, given: Any) -> str:
        if not is_tensor(given):
            return _OWN_SIZES
        if name in ("logits_to_keep", mask_name):
            return "all" if name == mask_name else "kept"
        if name.endswith("position_ids"):
            return "new on several axes" if given.ndim == 3 else "new"
        if prefix and name.startswith((ENCODED, ENCODER_FIELD, "attention_mask")):
            if given.shape[:2] == inputs[ENCODED].shape[:2]:
                return "source"
            return "frames" if name == "attention_mask" else _OWN_SIZES
        if given.shape[:2] == tokens.shape[:2]:
            return "new"
        return "all" if given.shape[:2] == mask.shape[:2] else _OWN_SIZES

    plain = bool | int | float | str | None
    return {name: role(name, it) for name, it in inputs.items() if not isinstance(it, plain)}


def has_own_sizes(roles: Mapping[str, str]) -> bool:
    return _OWN_SIZES in roles.values()


class StepExamples:
    def __init__(
        self,
        inputs: Mapping[str, Any],
        states: Mapping[str, torch.Tensor],
        windows: Iterable[int] = (),
    ) -> None:
        pasts = PAST, *(f"{WINDOWED_PAST}{window}" for window in windows)
        self._inputs = {**dict.fromkeys(pasts, torch.empty(0, 0)), **states, **inputs}
        self._roles = dict.fromkeys(pasts, "past") | dict.fromkeys(states, "state")
        self._roles |= roles_of(inputs)

    def shapes(self, sizes: StepSizes) -> dict[str, tuple[Any, ...]]:
        """Of all inputs but those with their own sizes."""
        shapes = {}
        for name, role in self._roles.items():
            if role != _OWN_SIZES:
                own, leading = self._inputs[name].shape, _AXES[role](sizes)
                chosen = (own[axis] if it is None else it for axis, it in enumerate(leading))
                shapes[name] = *chosen, *own[len(leading) :]
        return shapes

    def at(self, sizes: StepSizes) -> dict[str, Any]:
        given = dict(self._inputs)
        noise = torch.Generator().manual_seed(0)  # seeded sampling must not notice the compile
        for name, shape in self.shapes(sizes).items():
            dtype = given[name].dtype
            if self._roles[name] == "state" and not sizes.past:
                given[name] = torch.zeros(shape, dtype=dtype)
            elif dtype.is_floating_point:
                given[name] = torch.rand(shape, generator=noise)
            else:
                given[name] = torch.ones(shape, dtype=dtype)
        if "logits_to_keep" in given:
            given["logits_to_keep"] = torch.arange(sizes.new - sizes.kept, sizes.new)
        return given
