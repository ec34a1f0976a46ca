"""Show where a model's time goes, by kernel and by module."""

import argparse
from pathlib import Path
from typing import Any

import tilecast
from tilecast.bench.workload import HubModel
from tilecast.cli import workload
from tilecast.cli.arrays import read_inputs
from tilecast.cli.flags import add_options, count, refuse_flags
from tilecast.cli.models import (
    ModelKind,
    add_model,
    compile_pretrained,
    example_for,
    kind_of,
    open_file,
)
from tilecast.cli.output import require_writable, show, stage
from tilecast.hub.loading import silence_transformers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = (
        "a Hugging Face model's name, folder or config.json, or a .tcast, StableHLO or ONNX file"
    )
    add_model(parser, kinds, inputs="default: made up")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="also write a Chrome trace")
    group = workload.add_workload(parser)
    group.add_argument("--batch", type=count, default=1, metavar="N", help="default: 1")
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    kind = kind_of(options)
    is_pretrained = kind is ModelKind.PRETRAINED
    if kind is not ModelKind.ONNX and (options.input or not is_pretrained):
        purpose = "a Hugging Face model with no --input"
        refuse_flags(options, ["--batch", *workload.FLAGS], purpose)
    if options.trace:
        require_writable(options.trace)
    program, inputs = _compiled(options) if is_pretrained else _opened(options)
    with stage("Profiling", "Profiled"):
        profile = program.profile(**inputs)
    show(profile)
    if options.trace:
        profile.save_trace(options.trace)


def _opened(options: argparse.Namespace) -> tuple[tilecast.Program, dict[str, Any]]:
    program = open_file(options)
    if kind_of(options) is not ModelKind.ONNX:
        return program, example_for(program, options)
    types = program._signature.tensors
    return program, workload.onnx_workload_of(types, options.batch, options).arrays(types)


def _compiled(options: argparse.Namespace) -> tuple[tilecast.Program, dict[str, Any]]:
    """The model as `tilecast bench` times it."""
    work = workload.workload_of(options.model, options.batch, options)
    inputs = read_inputs(options.input, {})
    with stage(f"Loading {options.model}", "Loaded"):
        silence_transformers()
        module = HubModel(options.model).load()
        inputs = inputs or work.arrays(module)
    return compile_pretrained(module, inputs, options), inputs
