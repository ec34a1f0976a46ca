"""Serve models over HTTP, with OpenAI's routes."""

import argparse
import os
import signal
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from tilecast.cli.flags import add_checkpoint, add_options, count
from tilecast.cli.output import complain, note, stage
from tilecast.cli.tasks import open_pipeline
from tilecast.errors import FileError, OptionError
from tilecast.extras import require_extra

_API_KEY, _ADMIN_KEY = "TILECAST_API_KEY", "TILECAST_ADMIN_KEY"
_PACKAGES = (
    "llguidance",
    "prometheus_client",
    "pydantic",
    "python_multipart",
    "starlette",
    "uvicorn",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help="a Hugging Face name or folder, or a .tcast or GGUF file",
    )
    add("--name", action="append", help="for clients, once for each model; default: MODEL")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1")
    add("--port", type=int, default=8000, metavar="N", help="0 takes any; default: 8000")
    add(
        "--weights-folder", type=Path, metavar="FOLDER", help=f"for new weights; needs {_ADMIN_KEY}"
    )
    add = parser.add_argument_group("limits").add_argument
    add("--queue", type=count, default=256, metavar="N", help="requests to a model; default: 256")
    add("--max-body", type=count, default=4, metavar="MIB", help="of a request; default: 4")
    add("--max-new-tokens", type=count, default=4096, metavar="N", help="default: 4096")
    add("--batch-tokens", type=count, metavar="N", help="for an encoder; default: 128 a thread")
    add("--cache-tokens", type=count, metavar="N", help="default: a quarter of the free memory")
    add_checkpoint(parser, with_onnx=True)
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    require_extra("serve", *_PACKAGES)
    from tilecast.serving.engine import Engine
    from tilecast.serving.http.app import Settings, application
    from tilecast.serving.http.server import Server

    names = options.name or options.models
    if len({*names}) != len(names) or len(names) != len(options.models):
        raise OptionError("each model needs a name of its own", fix="give one --name for each")
    api_key, admin_key = _keys(options.weights_folder)
    limits = options.max_body << 20, options.max_new_tokens
    settings = Settings(*limits, api_key, admin_key, options.weights_folder)
    with ExitStack() as stack:
        server, engines = stack.enter_context(closing(Server(options.host, options.port))), {}
        if not server.is_private and not api_key:
            complain(f"anyone who can reach {server.url} may use it; set {_API_KEY}")
        for name, model in zip(names, options.models, strict=True):
            pipeline = _opened(model, options)
            engine = Engine(pipeline, queue=options.queue, batch_tokens=options.batch_tokens)
            engines[name] = stack.enter_context(engine)
        routes = application(engines, settings)
        # Uvicorn raises the signal again once it has finished, which would give a failing status.
        previous = signal.signal(signal.SIGTERM, lambda *_: server.stop())
        stack.callback(signal.signal, signal.SIGTERM, previous)
        note(f"Serving at {server.url}")
        server.run(routes)


def _opened(model: str, options: argparse.Namespace) -> Any:
    with stage(f"Loading and compiling {model}", f"Compiled {model}"):
        pipeline = open_pipeline(argparse.Namespace(model=model, **vars(options)))
    if pipeline.task == "transcription":
        require_extra("audio", "soundfile", "soxr")
    if options.cache_tokens and hasattr(pipeline, "scheduler"):
        pipeline.scheduler.capacity = options.cache_tokens
    return pipeline


def _keys(folder: Path | None) -> tuple[str | None, str | None]:
    """An empty key is refused, as a slip in a script would otherwise leave the server open."""
    api_key, admin_key = keys = os.environ.get(_API_KEY), os.environ.get(_ADMIN_KEY)
    for variable, key in zip((_API_KEY, _ADMIN_KEY), keys, strict=True):
        if key is not None and not (key and all("!" <= letter <= "~" for letter in key)):
            raise OptionError(f"{variable} is not a key", fix="give visible ASCII, or unset it")
    if folder is not None:
        if admin_key in (None, api_key):
            raise OptionError(f"--weights-folder needs a key of its own in {_ADMIN_KEY}")
        if not os.path.isdir(folder):
            raise FileError("there is no such folder", at=folder)
    return api_key, admin_key
