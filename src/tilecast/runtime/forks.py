"""Keeps a fork from landing in the middle of another thread's compile.

A compile holds locks, among them Python's own for imports, and torch.export patches torch and the
model while it runs. A child would keep all of that for good, with no thread to undo it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tilecast.errors import ResourceError
from tilecast.runtime.system import at_fork

_PATIENCE = 30.0  # seconds; the model that is being traced may itself be waiting for the fork


class _Gate:
    """Lets in any number of compiles, or else forks. A waiting fork holds new compiles back."""

    def __init__(self) -> None:
        self._state = threading.Condition()
        self._compiling: set[int] = set()  # threads, as is the next
        self._forking: set[int] = set()
        self._is_hooked = False
        self._was_forked_mid_compile = False

    @contextmanager
    def compiling(self) -> Iterator[None]:
        thread = threading.get_ident()
        if thread in self._compiling:
            yield
            return
        if self._was_forked_mid_compile:
            problem = "this process was forked in the middle of a compile, and cannot compile"
            raise ResourceError(problem, fix="fork before or after it, or start with 'spawn'")
        try:
            with self._state:
                self._hook()
                self._state.wait_for(lambda: self._forking <= {thread})
                self._compiling.add(thread)
            yield
        finally:
            with self._state:
                self._compiling.discard(thread)
                self._state.notify_all()

    def _hook(self) -> None:
        """Not at import: the latest hook runs first, and others take locks that a compile needs."""
        if not self._is_hooked:
            at_fork(
                before=self._before_fork,
                after_in_parent=self._after_fork_in_parent,
                after_in_child=self._after_fork_in_child,
            )
            self._is_hooked = True

    def _before_fork(self) -> None:
        thread = threading.get_ident()
        with self._state:
            self._forking.add(thread)
            if thread not in self._compiling:  # or the others may be waiting for this one
                self._state.wait_for(lambda: not self._compiling, _PATIENCE)

    def _after_fork_in_parent(self) -> None:
        with self._state:
            self._forking.discard(threading.get_ident())
            self._state.notify_all()

    def _after_fork_in_child(self) -> None:
        survivor = {threading.get_ident()}
        self._was_forked_mid_compile |= bool(self._compiling - survivor)
        self._state = threading.Condition()
        self._compiling &= survivor
        self._forking.clear()


# A context manager and a decorator, for all the work of a compile. It may be nested.
forks_delayed = _Gate().compiling
