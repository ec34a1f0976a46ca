"""`tilecast run` on a Hugging Face model: one input from the flags, or many from a file."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tilecast
from tilecast.cli.common import count, options_of, stage
from tilecast.cli.json_lines import answer_lines, dumps, is_text, open_lines
from tilecast.errors import InputError, OptionError
from tilecast.hub.loading import silence_transformers
from tilecast.hub.tasks import Generation, Task, task_of

_FIELDS = {
    "text": "to classify, label, fill in or embed",
    "image": "the path of an image to classify or embed",
    "prompt": "for a model that generates text",
    "question": "for a question-answering model",
    "context": "the text that holds the answer",
}


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a Hugging Face model")
    for field, purpose in _FIELDS.items():
        group.add_argument(f"--{field}", help=purpose)
    group.add_argument("--jsonl", type=Path, metavar="FILE", help="one such input on each line")
    group.add_argument("--batch-size", type=count, default=16, help="for a file; default: 16")
    group.add_argument("--max-new-tokens", type=count, default=128, help="default: 128")
    group.add_argument("--chat", action="store_true", help="put a prompt in the chat template")


def task_flags(options: argparse.Namespace) -> list[str]:
    """Those that were given, of the flags that hold inputs."""
    return [name for name in (*_FIELDS, "jsonl") if getattr(options, name) is not None]


def run_task(options: argparse.Namespace) -> None:
    request = {name: getattr(options, name) for name in task_flags(options) if name in _FIELDS}
    if bool(request) == bool(options.jsonl):
        fix = "give --text, --image, --prompt, --question and --context, or else --jsonl"
        raise OptionError(f"{options.model} needs one input", fix=fix)
    for name, text in request.items():
        if name != "image" and not is_text(text):
            raise InputError(f"the {name} is not valid UTF-8")

    with ExitStack() as files:
        file = options.jsonl and files.enter_context(open_lines(options.jsonl))
        task = _load(options, is_question="question" in request)
        if file:
            answer_lines(file, task, options.batch_size)
            return
    if request.keys() != set(task.fields):
        flags = " and ".join(f"--{name}" for name in task.fields)
        raise OptionError(f"{options.model} needs {flags}")
    if isinstance(task, Generation):
        _stream(task, request)
        return
    with stage("Compiling and answering", "Compiled and answered"):
        (answer,) = task.answer([request])
    print(answer if isinstance(answer, str) else dumps(answer))


def _load(options: argparse.Namespace, is_question: bool) -> Task:
    with stage(f"Loading {options.model}", "Loaded"):
        silence_transformers()
        head = "AutoModelForQuestionAnswering" if is_question else None
        model = tilecast.from_pretrained(options.model, head=head, **options_of(options))
        task = task_of(options.model, model)
    if isinstance(task, Generation):
        task.most_tokens, task.as_chat = options.max_new_tokens, options.chat
    return task


def _stream(task: Generation, request: dict[str, str]) -> None:
    from transformers import TextStreamer

    class Printer(TextStreamer):  # type: ignore[misc]
        def on_finalized_text(self, text: str, *args: Any, **kwargs: Any) -> None:
            waiting.close()
            super().on_finalized_text(text, *args, **kwargs)

    with ExitStack() as waiting:
        waiting.enter_context(stage("Compiling", "Compiled and read the prompt"))
        task.streamer = Printer(task.tokenizer, skip_prompt=True, skip_special_tokens=True)
        task.answer([request])
