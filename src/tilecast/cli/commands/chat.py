"""Chat with a language model in the terminal."""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import suppress

from tilecast.cli.flags import add_checkpoint, add_options, add_sampling, count, sampling_of
from tilecast.cli.output import complain, note, stage
from tilecast.cli.tasks import open_pipeline, show_pieces
from tilecast.errors import InputError, ModelError

_RESET = "/reset"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face name or folder, or a .tcast or GGUF file")
    add("--system", metavar="TEXT", help="instructions that come before the conversation")
    add("--max-new-tokens", type=count, default=1024, metavar="N", help="in a reply; default: 1024")
    add_sampling(parser)
    add_checkpoint(parser)
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    with stage(f"Loading and compiling {options.model}", "Loaded"):
        pipeline = open_pipeline(options, "generation")
    if not pipeline.tokenizer.settings.chat_templates:
        raise ModelError("the model has no chat template", fix="use `tilecast run --prompt`")
    settings = {"max_new_tokens": options.max_new_tokens, **sampling_of(options)}
    pipeline.defaults.changed(**settings)  # a bad one is refused before anything is typed
    opening = [{"role": "system", "content": options.system}] if options.system else []
    messages = opening
    for line in _lines():
        if line == _RESET:
            messages = opening
            continue
        asked = [*messages, {"role": "user", "content": line}]
        try:  # the pipeline keeps its KV cache, so only the new turn is read
            reply = show_pieces(pipeline.stream(asked, **settings))
            messages = [*asked, {"role": "assistant", "content": reply}]
        except InputError as error:
            complain(f"{error}; {_RESET} starts a new conversation")
        except KeyboardInterrupt:
            note("That turn is dropped.")


def _lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):  # so that bad bytes fail only their own turn
        sys.stdin.reconfigure(errors="surrogateescape")
    if is_typed := sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - gives `input` its history and editing keys
        note(f"Ctrl-C stops a reply, {_RESET} starts again, and Ctrl-D leaves.")
    with suppress(EOFError):
        while True:
            if line := input("> " if is_typed else "").lstrip("\ufeff").strip():
                yield line
