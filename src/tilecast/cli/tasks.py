"""`tilecast run` on texts, images, sounds or prompts: one from the flags, or many from a file."""

import argparse
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tilecast.cli.answers import Answers, PipelineAnswers, Request
from tilecast.cli.flags import (
    SAMPLING_FLAGS,
    add_sampling,
    checkpoint_of,
    count,
    options_of,
    refuse_flags,
    sampling_of,
)
from tilecast.cli.json_lines import answer_lines, dumps, open_lines
from tilecast.cli.output import show_answer, stage
from tilecast.errors import ModelError, OptionError, UnsupportedError
from tilecast.hub import opening
from tilecast.hub.checkpoint import Checkpoint
from tilecast.hub.loading import silence_transformers
from tilecast.pipelines.tokenizer import require_text

_FIELDS = {
    "text": "to classify, label, fill in or embed",
    "query": "for a reranker, which scores --text against it",
    "image": "to classify or embed",
    "audio": "to transcribe",
    "prompt": "for a model that generates text",
    "question": "for a question-answering model",
    "context": "the text that holds the answer",
}
_FILES = "image", "audio"
_GENERATING = "--max-new-tokens", "--chat", *SAMPLING_FLAGS
_FOR_LINES = "--batch", "--answer-field"
_INPUTS = *(f"--{field}" for field in _FIELDS), "--jsonl"
FLAGS = *_INPUTS, *_FOR_LINES, *_GENERATING, "--language"


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a Hugging Face model, or a pipeline's .tcast file")
    add = group.add_argument
    for field, purpose in _FIELDS.items():
        add(f"--{field}", metavar="FILE" if field in _FILES else "TEXT", help=purpose)
    add("--jsonl", type=Path, metavar="FILE", help="one such input on each line")
    add("--batch", type=count, default=16, metavar="N", help="lines to run at once; default: 16")
    add("--answer-field", default="output", metavar="NAME", help="in each line; default: output")
    add("--language", metavar="CODE", help="of --audio; default: detected")
    add("--max-new-tokens", type=count, default=128, metavar="N", help="default: 128")
    add("--chat", action="store_true", help="put a prompt in the chat template")
    add_sampling(group)


def has_task_input(options: argparse.Namespace) -> bool:
    return any(getattr(options, flag.removeprefix("--")) is not None for flag in _INPUTS)


def run_task(options: argparse.Namespace) -> None:
    request = {name: text for name in _FIELDS if (text := getattr(options, name)) is not None}
    if bool(request) == bool(options.jsonl):
        fix = "give --text, --image, --audio, --prompt, --question and --context, or else --jsonl"
        raise OptionError(f"{options.model} needs one input", fix=fix)
    if options.jsonl:
        with open_lines(options.jsonl) as file:
            answer_lines(file, _load(options), options.batch, options.answer_field)
    else:
        refuse_flags(options, _FOR_LINES, "--jsonl")
        _answer(request, options)


def open_pipeline(options: argparse.Namespace, task: str | None = None) -> Any:
    keywords = checkpoint_of(options) | options_of(options)
    if options.onnx_file:
        keywords["onnx_file"] = options.onnx_file
    return opening.open_pipeline(options.model, task, keywords, silence_transformers)


def show_pieces(pieces: Iterable[str]) -> str:
    """Print a text as it comes, and give all of it."""
    shown = []
    try:
        for piece in pieces:
            show_answer(piece, end="")
            shown.append(piece)
    except BaseException:
        show_answer("", end="\n" if shown else "")
        raise
    show_answer("")
    return "".join(shown)


def _answer(request: Request, options: argparse.Namespace) -> None:
    for name in request.keys() - _FILES:
        require_text(request[name], name)
    task = "question-answering" if "question" in request else None
    answers = _load(options, "reranking" if "query" in request else task)
    if request.keys() - {"query"} != set(answers.fields):
        flags = " and ".join(f"--{name}" for name in answers.fields)
        raise OptionError(f"{options.model} needs {flags}")
    if "prompt" in request and isinstance(answers, PipelineAnswers):
        show_pieces(answers.stream(request))
    elif "prompt" in request:
        _stream_through_transformers(answers, request)
    else:
        with stage("Answering", "Ran and answered"):
            (answer,) = answers.answer([request])
        show_answer(answer if isinstance(answer, str) else dumps(answer))


def _load(options: argparse.Namespace, task: str | None = None) -> Answers:
    with stage(f"Loading and compiling {options.model}", "Loaded"):
        try:
            made = open_pipeline(options, task)
        except (ModelError, UnsupportedError):
            is_beyond_it = (
                options.audio or options.query or options.onnx_file or sampling_of(options)
            )
            if is_beyond_it or os.path.isfile(options.model):
                raise
            return _through_transformers(options, task)
    if made.task != "generation":
        refuse_flags(options, _GENERATING, "a model that generates text")
    if made.task != "transcription":
        refuse_flags(options, ["--language"], "a model that transcribes speech")
    settings = {
        "generation": {"max_new_tokens": options.max_new_tokens, **sampling_of(options)},
        "transcription": {"language": options.language},
    }
    return PipelineAnswers(made, settings.get(made.task, {}), options.chat)


def _through_transformers(options: argparse.Namespace, task: str | None) -> Answers:
    """For what no pipeline does without transformers, such as a tokenizer written in Python."""
    from tilecast.cli.fallback_tasks import Generation, task_for
    from tilecast.hub.heads import Head
    from tilecast.hub.pretrained import from_pretrained

    refuse_flags(options, ["--language"], "a model that transcribes speech")
    head, where = Head.QUESTION_ANSWERING.auto_class if task else None, checkpoint_of(options)
    model = from_pretrained(options.model, head=head, **where, **options_of(options))
    kind, checkpoint = task_for(model), Checkpoint(options.model, **where)
    if kind is Generation:
        return Generation(checkpoint, model, options.max_new_tokens, options.chat)
    refuse_flags(options, _GENERATING, "a model that generates text")
    return kind(checkpoint, model)


def _stream_through_transformers(task: Any, request: Request) -> None:
    from transformers import TextStreamer

    class Printer(TextStreamer):  # type: ignore[misc]
        def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
            waiting.close()
            show_answer(text, end="\n" if stream_end else "")

    with ExitStack() as waiting:
        waiting.enter_context(stage("Compiling", "Compiled and read the prompt"))
        task.stream(request, Printer(task.tokenizer, skip_prompt=True, skip_special_tokens=True))
