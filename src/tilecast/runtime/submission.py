"""The queue behind `Program.submit`."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tilecast.errors import ResourceError, UnsupportedError
from tilecast.runtime.concurrency import PerProcess, fulfil

MOST_PENDING = 16


class _Worker:
    """A queue's thread. It also runs done-callbacks, which may wait for a queue in their turn."""

    def __init__(self) -> None:
        self.waits_for: _Worker | None = None

    def adopt_this_thread(self) -> None:
        _this_thread.worker = self

    @contextmanager
    def awaited(self) -> Iterator[bool]:
        """Marks this thread as waiting for the worker. Yields whether that would deadlock."""
        waiter = getattr(_this_thread, "worker", None) or _Worker()
        waiter.waits_for = self  # first, so that the last thread to join a cycle sees all of it
        try:
            chain = [self]
            while (following := chain[-1].waits_for) and following not in chain:
                chain.append(following)
            yield waiter in chain
        finally:
            waiter.waits_for = None


_this_thread = threading.local()


class _Result(Future[Any]):
    """A future that refuses a wait which could never end."""

    def __init__(self, worker: _Worker) -> None:
        super().__init__()
        self._worker = worker

    def result(self, timeout: float | None = None) -> Any:
        return self._wait(super().result, timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return self._wait(super().exception, timeout)

    def _wait(self, outcome: Callable[[float | None], Any], timeout: float | None) -> Any:
        if timeout is not None or self.done():
            return outcome(timeout)
        with self._worker.awaited() as would_deadlock:
            if would_deadlock and not self.done():
                problem = "a done-callback cannot wait for a call that is queued behind it"
                raise UnsupportedError(problem, fix="call the program directly")
            return outcome(None)


class CallQueue(PerProcess):
    """Runs calls one by one, in order. Its thread starts with the first, and ends with it."""

    def reset(self) -> None:
        self._worker = _Worker()
        self._runner = ThreadPoolExecutor(1, "tilecast-queue", self._worker.adopt_this_thread)
        self._room = threading.BoundedSemaphore(MOST_PENDING)

    def put(self, call: Callable[[], Any]) -> Future[Any]:
        """Waits while the queue is full, unless it could make no room until this returns."""
        room, future = self._room, _Result(self._worker)
        if not (has_place := room.acquire(blocking=False)):
            with self._worker.awaited() as would_deadlock:
                has_place = not would_deadlock and room.acquire()
        if has_place:
            future.add_done_callback(lambda _: room.release())
        try:
            self._runner.submit(fulfil, future, call)
        except BaseException as error:
            future.cancel()
            if isinstance(error, RuntimeError):  # the process is exiting, or out of threads
                raise ResourceError(f"cannot queue the call: {error}") from None
            raise
        return future
