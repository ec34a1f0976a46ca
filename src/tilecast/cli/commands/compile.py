"""Compile a model, and save it as a .tcast file."""

import argparse
from pathlib import Path

from tilecast.cli.flags import add_options, refuse_flags
from tilecast.cli.models import (
    ModelKind,
    add_model,
    compile_pretrained,
    kind_of,
    load_pretrained,
    open_file,
)
from tilecast.cli.output import require_writable, show, stage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a Hugging Face model's name or folder, a StableHLO file, or a .tcast file to convert"
    add_model(parser, kinds, inputs="default: two short texts, or two random images")
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="the .tcast file to write"
    )
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    require_writable(options.output)
    if kind_of(options) is ModelKind.PRETRAINED:
        program = compile_pretrained(*load_pretrained(options), options=options)
    else:
        refuse_flags(options, ["--input"], "a Hugging Face model; a file needs no example")
        program = open_file(options)
    with stage(f"Saving {options.output}", "Saved"):
        program.save(options.output)
    show(program)
