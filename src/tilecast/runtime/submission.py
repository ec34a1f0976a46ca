"""The queue behind `Program.submit`."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tilecast.runtime.concurrency import PerProcess

MOST_PENDING = 16


class CallQueue(PerProcess):
    """Runs calls one by one, in order. Its thread starts with the first, and ends with it."""

    def reset(self) -> None:
        self._runner = ThreadPoolExecutor(1, "tilecast-queue")
        self._room = threading.BoundedSemaphore(MOST_PENDING)

    def put(self, call: Callable[[], Any]) -> Future[Any]:
        """Waits while the queue is full."""
        room = self._room
        room.acquire()
        try:
            future = self._runner.submit(call)
        except BaseException:
            room.release()
            raise
        future.add_done_callback(lambda _: room.release())
        return future
