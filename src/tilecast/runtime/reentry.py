"""Finds work that would wait for its own thread."""

import sys
from collections.abc import Callable
from itertools import islice
from traceback import walk_stack
from typing import Any

from tilecast.errors import UnsupportedError


def is_within(owner: object, *methods: Callable[..., Any], skipped: int = 1) -> bool:
    """Whether one of the methods is running on `owner`, above the caller on this thread's stack.

    A signal handler runs on top of the code that it interrupts, which cannot release its locks
    until the handler returns. Looking at the stack costs those methods nothing.
    """
    codes = {method.__code__ for method in methods}
    frames = islice(walk_stack(sys._getframe(1)), skipped, None)
    return any(it.f_code in codes and it.f_locals.get("self") is owner for it, _ in frames)


def refuse_within(owner: object, action: str, *methods: Callable[..., Any]) -> None:
    if is_within(owner, *methods, skipped=2):
        problem = f"cannot {action} in a signal handler that has interrupted the same program"
        raise UnsupportedError(problem, fix="have the handler set a flag, or start a thread")
