"""Recurrent layers and linear recurrences: ops of our own, for export to record."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilecast.frontends.pytorch.aten.operands import spelled_as
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.graph import TensorType, Value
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


torch.library.define("tilecast::linear_recurrence", "(Tensor state, Tensor[] series) -> Tensor[]")
linear_recurrence = torch.ops.tilecast.linear_recurrence.default


def _outputs_and_state(state: Tensor, series: list[Tensor]) -> list[Tensor]:
    query, _, value, *_ = series
    shape = *value.shape[:2], query.shape[3], value.shape[3]
    for given, needed in zip(state.shape, shape, strict=True):
        torch._check(given == needed)
    return [value.new_empty(value.shape), value.new_empty(shape)]


torch.library.register_fake(linear_recurrence, _outputs_and_state)


@translates("linear_recurrence")
def scan_linearly(out: Sequence[TensorType], state: Value, series: Sequence[Value]) -> list[Value]:
    """The outputs and the last state. `ops.LinearRecurrence` says what the series are."""
    (*steps, columns), size = out[0].shape, out[1].shape[2]
    rows = *steps, size
    shapes = rows, rows, out[0].shape, (*rows, columns), rows
    operands = map(spelled_as, (state, *series), (out[1].shape, *shapes))
    both = ops.LinearRecurrence()(*operands)
    return [ops.narrow(both, 2, size, steps[2]), ops.narrow(both, 2, 0, size)]
