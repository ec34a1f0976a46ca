"""Assertions on the values of tensors, as ops that export records."""

import re
from collections.abc import Callable

import torch

_UNEXPLAINED = "an assertion in the model fails"


def check(
    cond: object, msg: str | Callable[[], str] | None = None, error_type: object = None
) -> None:
    """As transformers' `torch_compilable_check`, which would drop its message."""
    condition = cond() if callable(cond) else cond
    if isinstance(condition, torch.Tensor):
        torch.ops.aten._assert_async.msg(condition.all(), _without_values(msg))
    else:
        torch._check(condition)


def ignore(cond: object, msg: object = None, error_type: object = None) -> None:
    """Takes what `check` takes."""


def check_all(error_type: object, cond: torch.Tensor, message: Callable[[], str] | None) -> None:
    """As `torch._check_tensor_all_with`."""
    check(cond, message)


def _without_values(message: str | Callable[[], str] | None) -> str:
    """Its first clause. The numbers that follow are not known while tracing."""
    text = str((message() if callable(message) else message) or "")
    clause = re.split(r"[,:.]\s|\n|\(?(?:Fake|Functional)Tensor", text)[0].strip()
    return clause or _UNEXPLAINED
