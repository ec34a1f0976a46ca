"""The thread that drives a model, one batch after another."""

import threading
from collections import Counter
from queue import SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from tilecast.serving.request import Request


class Work(Protocol):
    @property
    def request(self) -> Request[Any]: ...


W = TypeVar("W", bound=Work)


class Batcher(Generic[W]):
    """Any thread may `add` work. All else is touched only by the batcher's own."""

    def __init__(self) -> None:
        self.tokens = Counter(prompt=0, cached=0, generated=0)  # so far
        self._live: list[W] = []
        self._inbox: SimpleQueue[W | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._drive, name="tilecast-engine", daemon=True)
        self._thread.start()

    def add(self, work: W) -> None:
        self._inbox.put(work)

    def close(self) -> None:
        """Call it once every request is done."""
        self._inbox.put(None)
        self._thread.join()

    def _begin(self, work: W) -> None:
        raise NotImplementedError

    def _step(self) -> None:
        """Run one batch, and drop from `_live` the work whose request is done."""
        raise NotImplementedError

    def _drive(self) -> None:
        while self._take_new_work():
            try:
                self._step()
            except BaseException as error:  # no one may be left waiting
                for work in self._live:
                    work.request.fail(error)
        if self._live:  # it is all done, but what was cancelled may still hold a place in a batch
            self._step()

    def _take_new_work(self) -> bool:
        """Waits if there is nothing to do. False once it is closed."""
        while not self._live or not self._inbox.empty():
            if (work := self._inbox.get()) is None:
                return False
            self._live.append(work)
            with work.request.taking_errors():
                self._begin(work)
        return True
