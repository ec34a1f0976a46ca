"""Check a compiled model against its source, by output and by module."""

import argparse

import tilecast
from tilecast.cli.common import add_options, options_of, stage
from tilecast.cli.source import add_source, load_source
from tilecast.cli.stablehlo import binding_of, compile_module, example_for, is_module


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("--program", metavar="FILE.tcast", help="default: compile the model now")
    parser.add_argument("--tolerance", type=float, help="the largest relative error that passes")
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    program = options.program and tilecast.load(options.program, **options_of(options))
    if is_module(options):
        program = program or compile_module(options)
        model, inputs = options.model, example_for(program, options)
    else:
        model, inputs = load_source(options)
    if not program:
        with stage("Compiling", "Compiled"):
            program = tilecast.compile(model, inputs, **options_of(options))
    with stage("Verifying", "Compared"):
        report = tilecast.verify(
            program, model, inputs, tolerance=options.tolerance, **binding_of(options)
        )
    print(report)
    if not report.passed:
        raise tilecast.Error("the program does not match the model")
