"""Check a compiled model against its source, by output and by module."""

import argparse
from typing import Any

import numpy as np

import tilecast
from tilecast.bench.onnx_file import OnnxWorkload
from tilecast.checking.divergence import mean_divergence
from tilecast.cli.arrays import read_inputs
from tilecast.cli.flags import add_checkpoint, add_options, amount, options_of, refuse_flags
from tilecast.cli.models import (
    ModelKind,
    add_model,
    compile_pretrained,
    example_for,
    kind_of,
    load_pretrained,
    open_file,
)
from tilecast.cli.output import show, stage

_BATCH, _LENGTH = 2, 64  # of the inputs that are made up for an ONNX file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "the source: a Hugging Face model's name or folder, or a GGUF, ONNX or StableHLO file"
    add_model(parser, kinds, inputs="default: made up")
    parser.add_argument("--program", metavar="FILE", help="a .tcast file; default: compile MODEL")
    parser.add_argument(
        "--tolerance", type=amount, metavar="ERROR", help="the largest relative error that passes"
    )
    add_checkpoint(parser)
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    kind, program = kind_of(options), None
    if kind is ModelKind.TCAST:
        fix = f"give the source as MODEL, and this file as --program {options.model}"
        raise tilecast.OptionError("a .tcast file is checked against its source", fix=fix)
    if options.program:
        refuse_flags(options, ["--mask"], "a file that is compiled now")
        program = tilecast.load(options.program, **options_of(options))
    if kind is ModelKind.STABLEHLO:
        program = program or open_file(options)
        model, inputs = options.model, example_for(program, options)
    elif kind is ModelKind.ONNX:
        program = program or open_file(options)
        types = program._signature.tensors
        work = OnnxWorkload(_BATCH, _LENGTH, given=read_inputs(options.input, types))
        model, inputs = options.model, work.arrays(types)
    else:
        model, inputs = load_pretrained(options)
        program = program or compile_pretrained(model, inputs, options)
    with stage("Verifying", "Compared"):
        report = tilecast.verify(
            program,
            model,
            inputs,
            tolerance=options.tolerance,
            function=options.function,
            weights=options.weights,
        )
    show(report)
    if kind is ModelKind.PRETRAINED:
        _show_divergence(program, model, inputs)
    if not report.passed:
        raise tilecast.Error("the program does not match the model")


def _show_divergence(program: tilecast.Program, model: Any, inputs: dict[str, Any]) -> None:
    """Only a language model has one."""
    from tilecast.frontends.pytorch.eager import eager  # torch is an extra
    from tilecast.frontends.pytorch.example import Example

    if model.can_generate():
        with eager(model) as source:
            expected = source(Example.of(model, inputs)).logits.numpy()
        mask = inputs.get(f"{'decoder_' * model.config.is_encoder_decoder}attention_mask")
        divergence = mean_divergence(expected, np.asarray(program(**inputs).logits), mask)
        show(f"KL divergence: {divergence:.2e} nats a token")
