"""The model that `compile` and `verify` start from, with an example of its inputs."""

import argparse
from typing import Any

import numpy as np

from tilecast.cli.arrays import add_inputs, read_inputs
from tilecast.cli.common import stage
from tilecast.cli.stablehlo import add_module_arguments
from tilecast.errors import InputError
from tilecast.hub.loading import is_model_class, load, load_model, saved_class, silence_transformers
from tilecast.ir.dtypes import F32, I64

_TEXTS = ["A compiler turns a model into native code.", "It is short."]
_IMAGE_SIZE = 224


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a Hugging Face model's name, a folder, or a StableHLO file")
    add_inputs(parser, "an example input; default: two short texts, or two random images")
    add_module_arguments(parser)


def load_source(options: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The model in the class that it was saved from."""
    with stage(f"Loading {options.model}", "Loaded"):
        inputs = read_inputs(options.input, {})
        silence_transformers()
        saved = saved_class(options.model)
        model = load_model(saved if is_model_class(saved) else "AutoModel", options.model)
        return model, inputs or _example(options.model, model)


def _example(name: str, model: Any) -> dict[str, Any]:
    config = model.config
    if model.main_input_name == "pixel_values":
        size = getattr(config, "image_size", _IMAGE_SIZE)
        shape = (2, getattr(config, "num_channels", 3), *np.broadcast_to(size, 2))
        return {"pixel_values": np.random.default_rng(0).standard_normal(shape, F32)}
    if model.main_input_name != "input_ids":
        fix = f"give --input {model.main_input_name}=@FILE.npy"
        raise InputError(f"{type(model).__name__} needs an example of its inputs", fix=fix)

    tokenizer = load("AutoTokenizer", name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = dict(tokenizer(_TEXTS, padding=True, return_tensors="np"))
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = np.zeros((len(_TEXTS), 3), I64)
    return inputs
