"""Compile a model, and save it as a .tcast file."""

import argparse
from pathlib import Path

import tilecast
from tilecast.cli.common import add_options, options_of, stage
from tilecast.cli.source import add_source, load_source
from tilecast.cli.stablehlo import compile_module, is_module


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE.tcast")
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    if not options.output.parent.is_dir():
        raise tilecast.FileError("there is no such folder", at=options.output.parent)
    if is_module(options):
        program = compile_module(options)
    else:
        model, inputs = load_source(options)
        with stage("Compiling", "Compiled"):
            program = tilecast.compile(model, inputs, **options_of(options))
    with stage(f"Saving {options.output}", "Saved"):
        program.save(options.output)
    print(program)
