"""The future that stands for one request."""

import asyncio
from collections.abc import Generator, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


class Request(Future[T]):
    """A future that can also be awaited, and cancelled even while it runs."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = 0  # of its input, once that has been tokenized
        self.add_done_callback(_announce_cancellation)

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(self).__await__()

    def finish(self, result: T) -> None:
        with suppress(InvalidStateError):  # it has just been cancelled
            self.set_result(result)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.set_exception(error)

    @contextmanager
    def taking_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # a panic in a Rust library is no `Exception`
            self.fail(error)


def _announce_cancellation(request: Future[Any]) -> None:
    """Or `concurrent.futures.wait` would go on waiting for it."""
    if request.cancelled():
        request.set_running_or_notify_cancel()
