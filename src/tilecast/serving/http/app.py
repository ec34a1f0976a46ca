"""The table of routes."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tilecast.serving.engine import Engine
from tilecast.serving.http import encoders
from tilecast.serving.http.admin import load_weights
from tilecast.serving.http.chat import chat
from tilecast.serving.http.completions import complete
from tilecast.serving.http.endpoint import Endpoint, refusal_response
from tilecast.serving.http.failures import Refusal
from tilecast.serving.http.metrics import Metrics
from tilecast.serving.http.models import Models
from tilecast.serving.http.transcriptions import transcribe

_BYTES_OF_SOUND = 25 << 20  # as OpenAI takes


@dataclass(frozen=True)
class Settings:
    body_bytes: int
    max_new_tokens: int
    api_key: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)
    weights_folder: Path | None = None


def application(engines: Mapping[str, Engine], settings: Settings) -> Starlette:
    models = Models(engines, settings.max_new_tokens)
    metrics = Metrics(models)

    def route(method: str, path: str, handler: Any, **changes: Any) -> Route:
        usual = Endpoint(path, handler, settings.api_key, settings.body_bytes, metrics)
        return Route(path, replace(usual, **changes), methods=[method])

    def get(path: str, answer: Callable[[Request], object], **changes: Any) -> Route:
        async def handler(request: Request, _: bytes) -> object:
            return answer(request)

        return route("GET", path, handler, **changes)

    def post(path: str, answer: Callable[[Models, bytes], Awaitable[Any]], **changes: Any) -> Route:
        return route("POST", path, lambda _, body: answer(models, body), **changes)

    listed = {"object": "list", "data": [model.described() for model in models.all.values()]}
    routes = [
        post("/v1/chat/completions", chat),
        post("/v1/completions", complete),
        post("/v1/embeddings", encoders.embeddings),
        route(
            "POST",
            "/v1/audio/transcriptions",
            lambda request, body: transcribe(models, body, request.headers),
            most_bytes=max(settings.body_bytes, _BYTES_OF_SOUND),
        ),
        get("/v1/models", lambda _: listed),
        get(
            "/v1/models/{name:path}",
            lambda request: models.chosen(request.path_params["name"]).described(),
        ),
        post("/embed", encoders.embed, error_body=Refusal.for_tei),
        post("/rerank", encoders.rerank, error_body=Refusal.for_tei),
        post("/predict", encoders.predict, error_body=Refusal.for_tei),
        get("/health", lambda _: {"status": "ready"}, key=None),
        get("/metrics", lambda _: metrics.response()),
    ]
    if settings.admin_key and settings.weights_folder:
        load = partial(load_weights, settings.weights_folder)
        routes.append(post("/admin/weights", load, key=settings.admin_key))
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    problem = f"there is no route {request.method} {request.scope['path']!r:.100}"
    response = refusal_response(Refusal(error.status_code, problem))
    response.headers.update(error.headers or {})
    return response
