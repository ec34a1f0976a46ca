"""Run a model on texts, images, sounds or prompts, or a file on arrays."""

import argparse

from tilecast.cli import files, tasks
from tilecast.cli.flags import add_checkpoint, add_options, refuse_flags
from tilecast.cli.models import ModelKind, add_model, kind_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a Hugging Face model's name or folder, or a .tcast, GGUF, ONNX or StableHLO file"
    add_model(parser, kinds, inputs="for a file")
    files.add_file_arguments(parser)
    tasks.add_task_arguments(parser)
    add_checkpoint(parser, with_onnx=True)
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    kind = kind_of(options)
    if kind is ModelKind.PRETRAINED or (kind is ModelKind.TCAST and tasks.has_task_input(options)):
        purpose = "a .tcast, ONNX or StableHLO file that is run on arrays"
        refuse_flags(options, files.FLAGS, purpose)
        tasks.run_task(options)
    else:
        purpose = "a Hugging Face model or its pipeline; this file takes --input"
        refuse_flags(options, tasks.FLAGS, purpose)
        files.run_file(options)
