"""Bounds an engine's requests, and keeps each on one side of a change of weights."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from tilecast.errors import InputError, ResourceError
from tilecast.serving.request import Request

MOST_TOKENS_IN_A_REQUEST, MOST_TOKENS_PENDING = 300_000, 2_000_000
MOST_CHARACTERS_IN_A_REQUEST = 5_000_000
_LONGEST_TEXT, _CHARACTERS_IN_A_TOKEN = 100_000, 16  # real text has about 4


class QueueFull(ResourceError):
    def __init__(self, held: str) -> None:
        super().__init__(f"the queue is full, with {held}", fix="try again soon")


class Admission:
    """A request is pending from `enter` until it is done, and has started once a batcher has it."""

    def __init__(self, most_pending: int) -> None:
        self._most_pending = most_pending
        self._changed = threading.Condition()
        self._pending: dict[Future[Any], int] = {}  # with the tokens of each
        self._started: set[Future[Any]] = set()
        self._held: dict[Future[Any], Callable[[], object]] = {}
        self._is_paused = self._is_closed = False

    def __len__(self) -> int:
        return len(self._pending)

    def enter(self, request: Request[Any]) -> None:
        with self._changed:
            if self._is_closed:
                raise ResourceError("the engine is closed")
            # The owner of one that is done may know it a moment before it leaves.
            is_full = len(self._pending) >= self._most_pending
            if is_full and sum(not other.done() for other in self._pending) >= self._most_pending:
                raise QueueFull(f"{self._most_pending} requests")
            self._pending[request] = 0
        request.add_done_callback(self._leave)

    def start(self, request: Request[Any], hand_over: Callable[[], object]) -> None:
        require_few_tokens(request.tokens)
        with self._changed:
            if request not in self._pending:
                return
            if (tokens := sum(self._pending.values())) + request.tokens > MOST_TOKENS_PENDING:
                raise QueueFull(f"{tokens:,} tokens")
            self._pending[request], self._held[request] = request.tokens, hand_over
            self._release()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Requests that have started finish first, and the others wait. One caller at a time."""
        try:
            with self._changed:
                self._is_paused = True
                self._changed.wait_for(lambda: not self._started)
            yield
        finally:
            with self._changed:
                self._is_paused = False
                self._release()

    def close(self, cancel: bool) -> None:
        with self._changed:
            self._is_closed, pending = True, [*self._pending]
        for request in pending if cancel else ():
            request.cancel()
        with self._changed:
            self._changed.wait_for(lambda: not self._pending)

    def _release(self) -> None:
        if not self._is_paused:
            held, self._held = self._held, {}
            self._started.update(held)
            for hand_over in held.values():
                hand_over()

    def _leave(self, request: Future[Any]) -> None:
        with self._changed:
            del self._pending[request]
            self._started.discard(request)
            self._held.pop(request, None)
            self._changed.notify_all()


def require_few_characters(texts: Iterable[object], context_length: int | None) -> None:
    """Tokenizing holds the GIL, for a second or two a megabyte, so this comes first."""
    lengths = [len(text) for text in texts if isinstance(text, str)]
    most = max(_LONGEST_TEXT, _CHARACTERS_IN_A_TOKEN * (context_length or 0))
    if max(lengths, default=0) > most:
        raise InputError(f"a text has over {most:,} characters", fix="shorten it")
    if sum(lengths) > MOST_CHARACTERS_IN_A_REQUEST:
        problem = f"the request has over {MOST_CHARACTERS_IN_A_REQUEST:,} characters"
        raise InputError(problem, fix="split it")


def require_few_tokens(tokens: int) -> None:
    if tokens > MOST_TOKENS_IN_A_REQUEST:
        problem = f"the request has over {MOST_TOKENS_IN_A_REQUEST:,} tokens"
        raise InputError(problem, fix="split it")
