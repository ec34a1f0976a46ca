"""Answers from the example, for code that needs a plain value where export has a symbolic one.

Each answer leaves a guard. Libraries also use these failures to tell that they are being traced,
so they are only mended in a second export, after one has ended the first.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from tilecast.frontends.pytorch.isolation import on_this_thread

_COMPARISONS = "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"


def methods_to_specialise(error: BaseException) -> set[str]:
    """The methods of a size whose symbolic answer may have caused the error."""
    if not isinstance(error, TypeError | RuntimeError):
        return set()
    if "unhashable" in str(error) and "SymInt" in str(error):  # as in `self.tables[length]`
        return {"__hash__"}
    return {*_COMPARISONS} if "SymBool" in str(error) else set()  # as in `is_causal=length > 1`


@contextmanager
def specialised(methods: set[str]) -> Iterator[None]:
    with ExitStack() as restore:
        for name in methods:
            restore.enter_context(on_this_thread(torch.SymInt, name, _plain_for_the_model(name)))
        yield


def _plain_for_the_model(name: str) -> Callable[..., Any]:
    original = getattr(torch.SymInt, name)
    # Once a size is a key, whoever reads that dict must hash it too.
    keys: dict[int, torch.SymInt] = {}

    def method(size: torch.SymInt, *others: object) -> object:
        caller = sys._getframe(2)  # past the choice by thread
        package = caller.f_globals.get("__name__", "").partition(".")[0]
        if package in ("torch", "tilecast") and id(size) not in keys:
            return original(size, *others)
        if name == "__hash__":
            keys[id(size)] = size
            return hash(int(size))
        answer = original(size, *others)
        return bool(answer) if isinstance(answer, torch.SymBool) else answer

    return method
