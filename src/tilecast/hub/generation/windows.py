"""Finds the sliding windows whose older keys can be freed."""

from collections.abc import Mapping
from typing import Any

import torch

from tilecast.frontends.pytorch.eager import eager
from tilecast.frontends.pytorch.example import Example
from tilecast.hub.generation.examples import WINDOWED_PAST, StepExamples, StepSizes
from tilecast.hub.generation.traced_cache import own_layers, window_of
from tilecast.hub.loading import context_length

_LOUD = 1e3, -1e3  # as keys, one of these outweighs all others, whatever the query


def freeing_windows(
    step: torch.nn.Module, inputs: Mapping[str, Any], states: Mapping[str, torch.Tensor]
) -> list[int]:
    """A config may name a window that the model's mask ignores, so they are tried."""
    context = context_length(step.config) or float("inf")
    named = {window_of(layer) for layer in own_layers(step)}
    if not (windows := sorted(it for it in named if it and it + len(_LOUD) <= context)):
        return []
    past = windows[-1] + len(_LOUD) - 1
    quiet = StepExamples(inputs, states, windows).at(StepSizes(1, 1, past, 1, 2, 8))
    loud = dict(quiet)
    for window in windows:
        name = f"{WINDOWED_PAST}{window}"
        loud[name] = quiet[name].clone()
        loud[name][0, : past - window + 1][-len(_LOUD) :] = torch.tensor(_LOUD)
    with eager(step) as run:
        try:
            logits = [run(Example.of(step, given))[0]["logits"] for given in (quiet, loud)]
        except Exception:  # whatever the model's code raises, it does not take that length
            return []
    return windows if torch.equal(*logits) else []
