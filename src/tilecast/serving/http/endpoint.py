"""The course of every request: its key, its body, its answer or its error, and a hang-up."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tilecast.serving.http.failures import Refusal, refusal_for
from tilecast.serving.http.generation import Events
from tilecast.serving.http.metrics import Metrics

_SECONDS_FOR_A_BODY = 60
_HUNG_UP = 499  # as nginx counts it
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


@dataclass(frozen=True)
class Endpoint:
    """An ASGI application. Its handler gives JSON, a stream of events, or a whole response."""

    route: str
    handler: Callable[[Request, bytes], Awaitable[Any]]
    key: str | None
    most_bytes: int
    metrics: Metrics
    error_body: Callable[[Refusal], dict[str, Any]] = Refusal.for_openai

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, began = Request(scope, receive, send), time.perf_counter()
        try:
            self._require_key(request)
            answer = self._answer(request, await self._body_of(request), send)
            status = await _unless_hung_up(answer, receive)
        except ClientDisconnect:
            status = _HUNG_UP
        except Exception as error:
            refusal = refusal_for(error)
            status = refusal.status
            await refusal_response(refusal, self.error_body)(scope, receive, send)
        self.metrics.requests.labels(self.route, status).inc()
        self.metrics.seconds.labels(self.route).observe(time.perf_counter() - began)

    def _require_key(self, request: Request) -> None:
        if self.key is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.encode("latin-1"), self.key.encode())
        if scheme.lower() != "bearer" or not is_right:
            problem = "the key is wrong or missing; send it as `Authorization: Bearer KEY`"
            raise Refusal(401, problem, code="invalid_api_key")

    async def _body_of(self, request: Request) -> bytes:
        """Starlette's own limit answers in plain text, where clients expect an error object."""
        body, declared = bytearray(), int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                async for chunk in request.stream():
                    body += chunk
                    if max(len(body), declared) > self.most_bytes:
                        raise Refusal(413, f"the body has over {self.most_bytes:,} bytes")
        except TimeoutError:
            raise Refusal(408, f"the body took over {_SECONDS_FOR_A_BODY} seconds") from None
        return bytes(body)

    async def _answer(self, request: Request, body: bytes, send: Send) -> int:
        began = time.perf_counter()
        answer = await self.handler(request, body)
        if isinstance(answer, AsyncGenerator):
            async with aclosing(answer):
                first = await anext(answer)  # until now, an error still gets its own status
                self.metrics.first_event.labels(self.route).observe(time.perf_counter() - began)
                return await self._stream(first, answer, send)
        response = answer if isinstance(answer, Response) else _json_response(answer)
        await response(request.scope, request.receive, send)
        return response.status_code

    async def _stream(self, first: object, others: Events, send: Send) -> int:
        async def emit(data: bytes, is_last: bool = False) -> None:
            event = b"data: %b\n\n" % data
            await send({"type": "http.response.body", "body": event, "more_body": not is_last})

        await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
        await emit(_one_line(first))
        try:
            async for event in others:
                await emit(_one_line(event))
                await asyncio.sleep(0)  # or a backlog would be written past a hang-up
        except Exception as error:
            refusal = refusal_for(error)
            await emit(_one_line(self.error_body(refusal)), is_last=True)
            return refusal.status
        await emit(b"[DONE]", is_last=True)
        return 200


def refusal_response(
    refusal: Refusal, error_body: Callable[[Refusal], object] = Refusal.for_openai
) -> Response:
    return _json_response(error_body(refusal), refusal.status)


def _json_response(document: object, status: int = 200) -> Response:
    return Response(to_json(document), status, _HEADERS.get(status), "application/json")


def _one_line(document: object) -> bytes:
    """In ASCII, since some clients also end a line at U+2028 and the like."""
    return to_json(document, ensure_ascii=True)


async def _unless_hung_up(answer: Awaitable[int], receive: Receive) -> int:
    """Once the body has been read, all that can be received is the end of the connection."""
    answering, hanging_up = asyncio.ensure_future(answer), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([answering, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        return answering.result() if answering.done() else _HUNG_UP
    finally:
        answering.cancel()
        hanging_up.cancel()
