"""`tilecast run` on a file, with arrays as inputs. Flags and output follow `iree-run-module`."""

import argparse
from collections.abc import Mapping

import numpy as np

from tilecast.checking.comparison import leaves_of
from tilecast.cli import expectations
from tilecast.cli.arrays import names_for, write_array
from tilecast.cli.flags import count
from tilecast.cli.models import ModelKind, given_inputs, kind_of, open_file
from tilecast.cli.output import note, require_writable, show
from tilecast.cli.spelling import format_tensor, path_in
from tilecast.errors import InputError, OptionError
from tilecast.ir.dtypes import Array

FLAGS = "--input", "--output", "--output_max_element_count", *expectations.FLAGS
_PRINT, _DISCARD = "-", ""


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for the results of a .tcast, ONNX or StableHLO file")
    group.add_argument(
        "--output",
        action="append",
        default=[],
        metavar="[NAME=]PLACE",
        help="@y.npy overwrites, +y.npy appends, - prints, nothing discards; default: print all",
    )
    group.add_argument(
        "--output_max_element_count",
        type=count,
        default=1024,
        metavar="N",
        help="elements to print of each; default: %(default)s",
    )
    expectations.add_expectations(group)


def run_file(options: argparse.Namespace) -> None:
    outputs = [*map(_name_and_place, options.output)]
    expected, program = expectations.Expectations(options), open_file(options)
    results = _by_name(program(**given_inputs(program, options)))
    if kind_of(options) is ModelKind.STABLEHLO:
        if len(outputs) not in (0, len(results)):
            problem = f"--output is given {len(outputs)} times for {len(results)} results"
            raise InputError(problem, fix="write --output= for one to discard")
        show(f"EXEC @{options.function or 'main'}")
    if not outputs and not expected:
        outputs = [(name, _PRINT) for name in results]
    for name, place in _places(outputs, results).items():
        if place == _PRINT:
            show(f"{name}:\n{format_tensor(results[name], options.output_max_element_count)}")
        elif place != _DISCARD:
            write_array(path_in(place), results[name], append=place.startswith("+"))
            note(f"Wrote {name} to {place[1:]}")
    if expected:
        expected.check([*results.values()])


def _name_and_place(text: str) -> tuple[str, str]:
    """An empty name takes the next result in order."""
    name, equals, place = text.partition("=")
    if not equals or text.startswith(("@", "+")):
        name, place = "", text
    if place not in (_PRINT, _DISCARD):
        if not place.startswith(("@", "+")) or len(place) == 1:
            fix = "write @y.npy to overwrite, +y.npy to append, - to print, or nothing to discard"
            raise OptionError(f"--output={text} names no file", fix=fix)
        require_writable(path_in(place))
    return name, place


def _by_name(result: object) -> dict[str, Array]:
    """The items of a tuple are `result[0]` and so on."""
    return {
        f"result{path}" if path.startswith("[") else path: leaf
        for path, leaf in leaves_of(result).items()
        if isinstance(leaf, np.ndarray)
    }


def _places(outputs: list[tuple[str, str]], results: Mapping[str, Array]) -> dict[str, str]:
    names = names_for(outputs, results, "output")
    if unknown := [name for name in names if name not in results]:
        raise InputError(f"unknown output {unknown[0]!r}", fix=f"use {', '.join(results)}")
    return {name: place for name, (_, place) in zip(names, outputs, strict=True)}
