"""Run a .tcast or StableHLO file on arrays, or a Hugging Face model on texts, images or prompts."""

import argparse

from tilecast.cli import files, tasks
from tilecast.cli.flags import add_options, refuse_flags
from tilecast.cli.models import ModelKind, add_model, kind_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a Hugging Face model's name or folder, or a .tcast or StableHLO file"
    add_model(parser, kinds, inputs="for a file")
    files.add_file_arguments(parser)
    tasks.add_task_arguments(parser)
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    if kind_of(options) is ModelKind.PRETRAINED:
        purpose = "a .tcast or StableHLO file; `tilecast compile` makes one"
        refuse_flags(options, files.FLAGS, purpose)
        tasks.run_task(options)
    else:
        purpose = "a Hugging Face model; a file holds no tokenizer, and takes --input"
        refuse_flags(options, tasks.FLAGS, purpose)
        files.run_file(options)
