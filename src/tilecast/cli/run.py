"""Run a .tcast or StableHLO file on arrays, or a Hugging Face model on texts, images or prompts."""

import argparse
from pathlib import Path

import numpy as np

import tilecast
from tilecast.checking.comparison import leaves_of
from tilecast.cli.arrays import add_inputs, names_for, read_inputs, split_name, write_array
from tilecast.cli.common import add_options, options_of
from tilecast.cli.expectations import Expectations, add_expectations
from tilecast.cli.stablehlo import add_module_arguments, is_module, run_module
from tilecast.cli.tasks import add_task_arguments, run_task, task_flags
from tilecast.errors import InputError, OptionError

_ELEMENTS_SHOWN = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", help="a .tcast or StableHLO file, a Hugging Face model's name, or a folder"
    )
    add_inputs(parser, "for a file: an input, by name or else in order")
    parser.add_argument(
        "--output",
        action="append",
        default=[],
        metavar="NAME=@Y.npy",
        help="for a file: where to write a result, by name or else in order; default: print all",
    )
    add_expectations(parser)
    add_module_arguments(parser, prints=True)
    add_task_arguments(parser)
    add_options(parser)


def run(options: argparse.Namespace) -> None:
    is_stablehlo = is_module(options)
    if is_stablehlo or options.model.endswith(".tcast") or Path(options.model).is_file():
        if task_flags(options):
            raise OptionError("a file holds no tokenizer", fix="give its inputs with --input")
        (run_module if is_stablehlo else _run_file)(options)
    elif options.input or options.output or options.expected_output:
        fix = "make one with `tilecast compile`"
        raise OptionError("--input and --output are for a .tcast file", fix=fix)
    else:
        run_task(options)


def _run_file(options: argparse.Namespace) -> None:
    outputs, expectations = [*map(split_name, options.output)], Expectations(options)
    if bad := [place for _, place in outputs if not place.startswith("@") or place == "@"]:
        raise OptionError(f"--output {bad[0]!r} is neither NAME=@FILE.npy nor @FILE.npy")
    program = tilecast.load(options.model, **options_of(options))
    signature = program._signature  # it names nested inputs by their paths, as the flags do
    inputs = read_inputs(options.input, signature.tensors)
    results = leaves_of(program(**{**signature.fixed, **inputs}))
    arrays = {name: it for name, it in results.items() if isinstance(it, np.ndarray)}

    named = zip(names_for(outputs, arrays, "output"), outputs, strict=True)
    paths = {name: Path(place[1:]).expanduser() for name, (_, place) in named}
    if unknown := paths.keys() - arrays.keys():
        raise InputError(f"unknown output {min(unknown)!r}", fix=f"use {', '.join(arrays)}")
    for name, path in paths.items():
        write_array(path, arrays[name])
    for name, array in arrays.items():
        place = f" -> {paths[name]}" if name in paths else ""
        print(f"{name}: {array.dtype.name}{list(array.shape)}{place}")
        if not paths:
            print(np.array2string(array, threshold=_ELEMENTS_SHOWN))
    if expectations:
        expectations.check([*arrays.values()])
