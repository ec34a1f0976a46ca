"""What MODEL may name, and how each kind becomes a program with an example of its inputs."""

from __future__ import annotations

import argparse
import os
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import tilecast
from tilecast.cli.arrays import read_inputs, tensors_in
from tilecast.cli.flags import (
    CHECKPOINT_FLAGS,
    checkpoint_of,
    options_of,
    refuse_flags,
)
from tilecast.cli.output import stage
from tilecast.frontends.onnx.sources import is_onnx
from tilecast.hub import loading
from tilecast.hub.checkpoint import Checkpoint, names_gguf
from tilecast.hub.examples import made_up_inputs
from tilecast.hub.pretrained import usual_precision
from tilecast.ir.dtypes import FLOATS, Array
from tilecast.ir.sizes import evaluate, symbols_in
from tilecast.runtime.file_types import BYTECODE, refuse_other_types

if TYPE_CHECKING:
    from transformers import PreTrainedModel

STABLEHLO_SUFFIXES = ".mlir", ".mlirbc"
_EXAMPLE_SIZE = 2  # of any size that a file leaves free


class ModelKind(Enum):
    PRETRAINED = auto()  # from Hugging Face
    ONNX = auto()
    STABLEHLO = auto()
    TCAST = auto()


def add_model(parser: argparse.ArgumentParser, kinds: str, inputs: str) -> None:
    parser.add_argument("model", metavar="MODEL", help=kinds)
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]TENSOR",
        help=f"@x.npy, or spelled out as in 1x384xi32=0; one for each input; {inputs}",
    )
    add = parser.add_argument_group("for a StableHLO or ONNX file").add_argument
    add("--function", metavar="NAME", help="the entry point; default: main")
    add("--weights", metavar="FILE", help="safetensors that bind arguments, by name")
    add("--mask", metavar="NAME", help="the input that --skip-padding reads")


def kind_of(options: argparse.Namespace) -> ModelKind:
    if (kind := _kind_of(options)) is not ModelKind.PRETRAINED and "revision" in options:
        refuse_flags(options, CHECKPOINT_FLAGS, "a Hugging Face model")
    return kind


def _kind_of(options: argparse.Namespace) -> ModelKind:
    suffix, is_file = Path(options.model).suffix.lower(), os.path.isfile(options.model)
    if suffix != ".tcast" and is_onnx(options.model):
        return ModelKind.ONNX
    if suffix in STABLEHLO_SUFFIXES or (is_file and _is_bytecode(options.model)):
        return ModelKind.STABLEHLO
    if is_file and options.function and suffix != ".tcast":  # text, under any name
        return ModelKind.STABLEHLO
    refuse_flags(options, ["--function"], "a StableHLO file")
    refuse_flags(options, ["--weights", "--mask"], "a StableHLO or ONNX file")
    if suffix == ".tcast" or (is_file and suffix != ".json" and not names_gguf(options.model)):
        refuse_other_types(options.model, "a .tcast file")  # before advice about flags for one
        return ModelKind.TCAST
    return ModelKind.PRETRAINED


def open_file(options: argparse.Namespace) -> tilecast.Program:
    """MODEL is a .tcast, a StableHLO or an ONNX file."""
    for text in options.input:  # a mistake is found before the slow work
        tensors_in(text, "--input")
    if kind_of(options) is ModelKind.TCAST:
        return tilecast.load(options.model, **options_of(options))
    mask = {"mask": options.mask} if options.mask else {}
    with stage("Compiling", "Compiled"):
        return tilecast.compile(
            options.model,
            function=options.function,
            weights=options.weights,
            **mask,
            **options_of(options),
        )


def given_inputs(program: tilecast.Program, options: argparse.Namespace) -> dict[str, Any]:
    """The signature names nested inputs by their paths, as the flags do."""
    signature = program._signature
    return {**signature.fixed, **read_inputs(options.input, signature.tensors)}


def example_for(program: tilecast.Program, options: argparse.Namespace) -> dict[str, Any]:
    """The inputs given, or else seeded floats, and ones for the other types."""
    if options.input:
        return given_inputs(program, options)
    random, example = np.random.default_rng(0), dict(program._signature.fixed)
    for name, type_ in program._signature.tensors.items():
        sizes = {it: max(it.low, _EXAMPLE_SIZE) for it in symbols_in(*type_.shape)}
        shape = [evaluate(size, sizes) for size in type_.shape]
        elements = random.standard_normal(shape) if type_.dtype in FLOATS else np.ones(shape)
        example[name] = np.asarray(elements, type_.dtype)
    return example


def load_pretrained(options: argparse.Namespace) -> tuple[PreTrainedModel, dict[str, Array]]:
    """The model in the class that it was saved from, and the inputs given or else made up."""
    with stage(f"Loading {options.model}", "Loaded"):
        inputs = read_inputs(options.input, {})
        loading.silence_transformers()
        checkpoint = Checkpoint(options.model, **checkpoint_of(options))
        model = loading.load_as_saved(checkpoint, may_drop_head=True)
        return model, inputs or made_up_inputs(checkpoint, model)


def compile_pretrained(
    model: PreTrainedModel, inputs: dict[str, Array], options: argparse.Namespace
) -> tilecast.Program:
    checkpoint = Checkpoint(options.model, gguf_file=vars(options).get("gguf_file"))
    usual = usual_precision(checkpoint, model)
    chosen: dict[str, Any] = {"precision": usual} | options_of(options)
    with stage("Compiling", "Compiled"):
        return tilecast.compile(model, inputs, **chosen)


def _is_bytecode(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(BYTECODE)) == BYTECODE
    return False
