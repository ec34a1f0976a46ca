"""Show where a model's time goes, by kernel and by module."""

import argparse

import tilecast
from tilecast.cli.arrays import add_inputs
from tilecast.cli.common import add_options, options_of, stage
from tilecast.cli.stablehlo import add_module_arguments, compile_module, example_for, is_module
from tilecast.cli.workload import add_workload, workload_of
from tilecast.hub.loading import silence_transformers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workload(parser)
    parser.add_argument("--trace", metavar="FILE", help="also write a Chrome trace")
    add_inputs(parser, "for a StableHLO file: an input; default: random floats, and ones")
    add_module_arguments(parser)
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    if is_module(options):
        program = compile_module(options)
        inputs = example_for(program, options)
    elif options.input:
        raise tilecast.OptionError("--input is for a StableHLO file")
    else:
        with stage(f"Loading {options.model}", "Loaded"):
            silence_transformers()
            module, inputs = workload_of(options).load()
        with stage("Compiling", "Compiled"):
            program = tilecast.compile(module, inputs, **options_of(options))
    with stage("Profiling", "Profiled"):
        profile = program.profile(**inputs)
    print(profile)
    if options.trace:
        profile.save_trace(options.trace)
