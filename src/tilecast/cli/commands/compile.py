"""Compile a model, and save it as a .tcast file."""

import argparse
from pathlib import Path

from tilecast.cli.flags import add_checkpoint, add_options, refuse_flags
from tilecast.cli.models import (
    ModelKind,
    add_model,
    compile_pretrained,
    kind_of,
    load_pretrained,
    open_file,
)
from tilecast.cli.output import note, require_writable, show, stage
from tilecast.cli.tasks import open_pipeline
from tilecast.errors import ModelError, OptionError, UnsupportedError
from tilecast.runtime.program import Program


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a Hugging Face name or folder, a GGUF, ONNX or StableHLO file, or a .tcast to convert"
    add_model(parser, kinds, inputs="default: two short texts, or two random images")
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="the .tcast file to write"
    )
    parser.add_argument(
        "--compact", action="store_true", help="store matrices only as finely as --precision needs"
    )
    add_checkpoint(parser, with_onnx=True)
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    require_writable(options.output)
    is_pretrained = kind_of(options) is ModelKind.PRETRAINED
    if options.compact and is_pretrained and options.precision in (None, "float32"):
        raise OptionError("--compact needs a --precision below float32")
    if options.input:
        refuse_flags(options, ["--onnx-file"], "a pipeline, which takes no --input")
    if is_pretrained:
        program = None if options.input else _with_pipeline(options)
        program = program or compile_pretrained(*load_pretrained(options), options=options)
    else:
        refuse_flags(options, ["--input"], "a Hugging Face model; a file needs no example")
        program = open_file(options)
    with stage(f"Saving {options.output}", "Saved"):
        program.save(options.output, compact=options.compact)
    show(program)


def _with_pipeline(options: argparse.Namespace) -> Program | None:
    """The forward pass, in a module that also has the checkpoint's pipeline."""
    try:
        with stage(f"Loading and compiling {options.model}", "Compiled"):
            return open_pipeline(options)._forward_program()
    except (ModelError, UnsupportedError) as error:
        if options.onnx_file:
            raise
        note(f"The file will take only arrays: {error.problem}")
        return None
