"""Notices when a traced function asks a question that a symbolic size cannot answer.

JAX takes `batch == 1` to be false, `length % 2` to be true and `batch in {1, 2}` to be false, which
sends some sizes down the wrong path, and it offers no hook. So while a function is traced, the
methods of the class of symbolic sizes are wrapped, with their answers unchanged.
"""

import dis
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Number
from types import FrameType
from typing import Any, TypeAlias
from unittest.mock import patch

import jax
import numpy as np

from tilecast.errors import UnsupportedError

# By the name of a method: whether its answer may be wrong, given the asker, answer and arguments.
Questions: TypeAlias = Mapping[str, Callable[..., bool]]

_watching = threading.RLock()  # a function may itself compile another while it is traced


def _may_be_equal(asker: FrameType, answer: bool, size: Any, other: Any) -> bool:
    return not answer and isinstance(other, Number | np.ndarray | type(size))


def _may_be_zero(asker: FrameType, answer: bool, size: Any) -> bool:
    try:
        return not (size > 0 or size < 0)
    except jax.errors.InconclusiveDimensionOperation:
        return True


def _is_looked_up(asker: FrameType, answer: int, size: Any) -> bool:
    """Any call but a `get` hashes for a cache, where a miss does no harm."""
    code = asker.f_code
    return "CALL" not in dis.opname[code.co_code[asker.f_lasti]] or "get" in code.co_names


TRUTH: Questions = {"__bool__": _may_be_zero}
QUESTIONS: Questions = {**TRUTH, "__eq__": _may_be_equal, "__hash__": _is_looked_up}


@contextmanager
def refusing(questions: Questions, sample: Any) -> Iterator[None]:
    """Fails at the end of the block if code outside JAX got a doubtful answer in it.

    `sample` is any symbolic size.
    """
    thread = threading.get_ident()
    doubts: list[Any] = []

    def watching(name: str) -> Callable[..., Any]:
        original = getattr(type(sample), name, lambda _: True)  # as for any object

        def watched(size: Any, *arguments: Any) -> Any:
            answer, asker = original(size, *arguments), sys._getframe(1)
            while asker.f_code.co_name in ("__ne__", watched.__name__) and asker.f_back:
                asker = asker.f_back
            is_own = threading.get_ident() == thread and not _is_in_jax(asker)
            if is_own and questions[name](asker, answer, size, *arguments):
                doubts.append(size)
            return answer

        return watched

    with _watching:
        methods: dict[str, Any] = {name: watching(name) for name in questions}
        with patch.multiple(type(sample), create=True, **methods):
            # If another version of JAX compares in a way that is not seen, no size is guessed.
            answers = [sample == 1, sample != 1]
            if "__eq__" in questions and (answers, len(doubts)) != ([False, True], 2):
                raise UnsupportedError("comparisons of sizes cannot be watched")
            doubts.clear()
            yield
    if doubts:
        problem = f"the function branches on the symbolic size {doubts[0]}"
        raise UnsupportedError(problem, fix="give that axis a fixed size, or use lax.cond")


def _is_in_jax(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith("jax.")
