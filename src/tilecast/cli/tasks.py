"""`tilecast run` on a Hugging Face model: one input from the flags, or many from a file."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import tilecast
from tilecast.cli.flags import count, options_of, refuse_flags
from tilecast.cli.json_lines import answer_lines, dumps, open_lines, require_text
from tilecast.cli.output import show_answer, stage
from tilecast.errors import OptionError
from tilecast.hub.heads import Head
from tilecast.hub.loading import silence_transformers
from tilecast.hub.tasks import Generation, Request, Task, task_for

_FIELDS = {
    "text": "to classify, label, fill in or embed",
    "image": "to classify or embed",
    "prompt": "for a model that generates text",
    "question": "for a question-answering model",
    "context": "the text that holds the answer",
}
_GENERATING = "--max-new-tokens", "--chat"
_FOR_LINES = "--batch", "--answer-field"
FLAGS = *(f"--{field}" for field in _FIELDS), "--jsonl", *_FOR_LINES, *_GENERATING


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a Hugging Face model").add_argument
    for field, purpose in _FIELDS.items():
        add(f"--{field}", metavar="FILE" if field == "image" else "TEXT", help=purpose)
    add("--jsonl", type=Path, metavar="FILE", help="one such input on each line")
    add("--batch", type=count, default=16, metavar="N", help="lines to run at once; default: 16")
    add("--answer-field", default="output", metavar="NAME", help="in each line; default: output")
    add("--max-new-tokens", type=count, default=128, metavar="N", help="default: 128")
    add("--chat", action="store_true", help="put a prompt in the chat template")


def run_task(options: argparse.Namespace) -> None:
    request = {name: text for name in _FIELDS if (text := getattr(options, name)) is not None}
    if bool(request) == bool(options.jsonl):
        fix = "give --text, --image, --prompt, --question and --context, or else --jsonl"
        raise OptionError(f"{options.model} needs one input", fix=fix)
    if options.jsonl:
        with open_lines(options.jsonl) as file:
            answer_lines(file, _load(options), options.batch, options.answer_field)
    else:
        refuse_flags(options, _FOR_LINES, "--jsonl")
        _answer(request, options)


def _answer(request: Request, options: argparse.Namespace) -> None:
    for name, text in request.items():
        if name != "image":
            require_text(name, text)
    task = _load(options, Head.QUESTION_ANSWERING.auto_class if "question" in request else None)
    if request.keys() != set(task.fields):
        flags = " and ".join(f"--{name}" for name in task.fields)
        raise OptionError(f"{options.model} needs {flags}")
    if isinstance(task, Generation):
        _stream(task, request)
        return
    with stage("Compiling and answering", "Compiled and answered"):
        (answer,) = task.answer([request])
    show_answer(answer if isinstance(answer, str) else dumps(answer))


def _load(options: argparse.Namespace, head: str | None = None) -> Task:
    with stage(f"Loading {options.model}", "Loaded"):
        silence_transformers()
        model = tilecast.from_pretrained(options.model, head=head, **options_of(options))
        task = task_for(model)
        if task is Generation:
            return Generation(options.model, model, options.max_new_tokens, options.chat)
        refuse_flags(options, _GENERATING, "a model that generates text")
        return task(options.model, model)


def _stream(task: Generation, request: Request) -> None:
    from transformers import TextStreamer

    class Printer(TextStreamer):  # type: ignore[misc]
        def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
            waiting.close()
            show_answer(text, end="\n" if stream_end else "")

    with ExitStack() as waiting:
        waiting.enter_context(stage("Compiling", "Compiled and read the prompt"))
        task.stream(request, Printer(task.tokenizer, skip_prompt=True, skip_special_tokens=True))
