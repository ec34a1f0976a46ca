"""Locks and waits that survive a fork and a Ctrl-C."""

import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from tilecast.runtime.system import at_fork

T = TypeVar("T")

_SIGNAL_DELAY = 0.1  # seconds at most; on Windows no signal handler runs during a wait


class PerProcess:
    """State that `reset` makes afresh in a forked child, where its other users do not exist."""

    def __init__(self) -> None:
        self.reset()
        _per_process.add(self)

    def reset(self) -> None:
        raise NotImplementedError


_per_process: weakref.WeakSet[PerProcess] = weakref.WeakSet()


def _reset_all() -> None:
    for state in _per_process:
        state.reset()


at_fork(after_in_child=_reset_all)


class Mutex(PerProcess):
    def reset(self) -> None:
        self.held = threading.Lock()


class ReentrantMutex(PerProcess):
    def reset(self) -> None:
        self.held = threading.RLock()


class ReadWriteLock(PerProcess):
    """A waiting writer holds new readers back, so that a stream of calls cannot starve it."""

    def reset(self) -> None:
        self._mutex = threading.RLock()  # a signal handler may read on top of its holder
        self._state = threading.Condition(self._mutex)
        self._readers: set[object] = set()  # not a count, which an interrupt could leave wrong
        self._has_writer = False

    @property
    def has_readers(self) -> bool:
        return bool(self._readers)

    def while_reading(self, work: Callable[..., T], *arguments: Any) -> T:
        """Not a context manager, which would be a tenth of the cost of a small call."""
        reader = object()
        try:
            with self._mutex:
                while self._has_writer:
                    self._state.wait()
                self._readers.add(reader)
            return work(*arguments)
        finally:
            with self._mutex:
                self._readers.discard(reader)
                if self._has_writer:
                    self._state.notify_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Writers must take turns among themselves."""
        try:
            with self._state:
                self._has_writer = True
                self._state.wait_for(lambda: not self._readers)
            yield
        finally:
            with self._state:
                self._has_writer = False
                self._state.notify_all()


def fulfil(future: Future[T], work: Callable[[], T]) -> None:
    """Give the future the result or the error of `work`, unless it has been cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            result = work()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)


def run_to_the_end(work: Callable[[], T], hurry: Callable[[], None] = lambda: None) -> T:
    """Run `work` on a thread of its own, which no signal handler can stop halfway.

    If the wait is interrupted, `hurry` is called, and the interrupt is raised once `work` ends.
    """
    outcome: Future[T] = Future()
    run = partial(fulfil, outcome, work)
    try:
        try:
            threading.Thread(target=run, name="tilecast-work").start()
        except RuntimeError:  # the interpreter is exiting, or the process is out of threads
            run()
        while wait([outcome], _SIGNAL_DELAY).not_done:
            pass
        return outcome.result()
    finally:
        while not outcome.cancel() and not outcome.done():
            with suppress(KeyboardInterrupt):
                hurry()
                wait([outcome])
