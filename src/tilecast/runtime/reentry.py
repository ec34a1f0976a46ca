"""Refuses work that would wait for its own thread."""

import sys
from collections.abc import Callable
from itertools import islice
from traceback import walk_stack
from typing import Any

from tilecast.errors import UnsupportedError


def refuse_within(owner: object, action: str, *methods: Callable[..., Any]) -> None:
    """Raise if one of the methods is running on `owner`, above the caller on this thread's stack.

    A signal handler runs on top of the code that it interrupts, which cannot release its locks
    until the handler returns. Looking at the stack costs those methods nothing.
    """
    codes = {method.__code__ for method in methods}
    for frame, _ in islice(walk_stack(sys._getframe(1)), 1, None):
        if frame.f_code in codes and frame.f_locals.get("self") is owner:
            problem = f"cannot {action} in a signal handler that has interrupted the same program"
            raise UnsupportedError(problem, fix="have the handler set a flag, or start a thread")
