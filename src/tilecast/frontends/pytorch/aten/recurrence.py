"""One direction of one recurrent layer: an op of our own, for export to record."""

from typing import Any

import torch
from torch import Tensor

from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.library.recurrence import recurrent_layer

# It is only ever traced, and has no kernel. `recurrent_layer` says what it takes and gives.
torch.library.define(
    "tilecast::recurrence",
    "(str cell, bool backwards, Tensor fed, Tensor[] state, Tensor weight, Tensor? bias,"
    " Tensor? projection=None) -> Tensor[]",
)
recurrence = torch.ops.tilecast.recurrence.default


def _results(cell: str, backwards: bool, fed: Tensor, state: list[Tensor], *_: Any) -> list[Tensor]:
    shapes = (*fed.shape[:2], state[0].shape[1]), *(it.shape for it in state)
    return [fed.new_empty(shape) for shape in shapes]


torch.library.register_fake(recurrence, _results)


translates("recurrence")(lambda out, *arguments: recurrent_layer(*arguments))
