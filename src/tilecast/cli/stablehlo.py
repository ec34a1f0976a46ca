"""StableHLO files on the command line. Flags are spelled as those of `iree-run-module`."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import tilecast
from tilecast.cli.arrays import read_inputs, tensors_in, write_array
from tilecast.cli.common import count, options_of, stage
from tilecast.cli.expectations import Expectations
from tilecast.cli.spelling import format_tensor
from tilecast.errors import InputError, OptionError
from tilecast.frontends.stablehlo.sources import BYTECODE
from tilecast.ir.dtypes import FLOATS, Array
from tilecast.ir.sizes import evaluate, symbols_in

_SUFFIXES = ".mlir", ".mlirbc"
_EXAMPLE_SIZE = 2


def add_module_arguments(parser: argparse.ArgumentParser, prints: bool = False) -> None:
    group = parser.add_argument_group("for a StableHLO file")
    group.add_argument("--function", help="default: main")
    group.add_argument("--weights", metavar="FILE.safetensors", help="binds arguments, by name")
    group.add_argument("--mask", metavar="NAME", help="the input that --skip-padding reads")
    if prints:
        group.add_argument("--output_max_element_count", type=count, default=1024, metavar="N")


def is_module(options: argparse.Namespace) -> bool:
    """Whether the command is about a StableHLO file."""
    path = Path(options.model)
    if path.suffix in _SUFFIXES or (options.function and path.suffix != ".tcast"):
        return True
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(BYTECODE)) == BYTECODE:
                    return True
    if options.function or options.weights or options.mask:
        raise OptionError("--function, --weights and --mask are for a StableHLO file")
    return False


def binding_of(options: argparse.Namespace) -> dict[str, Any]:
    return {"function": options.function, "weights": options.weights}


def compile_module(options: argparse.Namespace) -> tilecast.Program:
    for text in options.input:  # a mistake is found before the slow work
        tensors_in(text, "--input")
    mask = {"mask": options.mask} if options.mask else {}
    with stage("Compiling", "Compiled"):
        return tilecast.compile(options.model, **binding_of(options), **mask, **options_of(options))


def example_for(program: tilecast.Program, options: argparse.Namespace) -> dict[str, Array]:
    """The inputs given, or else seeded floats, and ones for the other types."""
    types = program._signature.tensors
    if options.input:
        return read_inputs(options.input, types)
    random, example = np.random.default_rng(0), {}
    for name, type_ in types.items():
        sizes = {it: max(it.low, _EXAMPLE_SIZE) for it in symbols_in(*type_.shape)}
        shape = [evaluate(size, sizes) for size in type_.shape]
        elements = random.standard_normal(shape) if type_.dtype in FLOATS else np.ones(shape)
        example[name] = np.asarray(elements, type_.dtype)
    return example


def run_module(options: argparse.Namespace) -> None:
    for text in options.output:
        if text not in ("", "-") and (text[0] not in "@+" or len(text) == 1):
            fix = "write @y.npy to overwrite, +y.npy to append, - to print, or nothing to discard"
            raise OptionError(f"--output={text} names no file", fix=fix)
    expectations, program = Expectations(options), compile_module(options)
    count = len(program._model.graph.outputs)
    if len(options.output) not in (0, count):
        problem = f"--output is given {len(options.output)} times for {count} results"
        raise InputError(problem, fix="write --output= for one to discard")
    inputs = read_inputs(options.input, program._signature.tensors)
    print(f"EXEC @{options.function or 'main'}")
    results = program(**inputs)
    places = options.output or ["" if expectations else "-"] * count
    for number, (place, result) in enumerate(zip(places, results, strict=True)):
        if place == "-":
            print(f"result[{number}]:\n{format_tensor(result, options.output_max_element_count)}")
        elif place:
            write_array(Path(place[1:]).expanduser(), result, append=place[0] == "+")
    if expectations:
        expectations.check(results)
