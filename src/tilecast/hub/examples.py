"""Made-up inputs for a transformers model, to capture its forward pass with."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tilecast.errors import InputError, ModelError
from tilecast.hub.checkpoint import Checkpoint
from tilecast.hub.loading import image_shape, load_tokenizer
from tilecast.ir.dtypes import F32, I64, Array

if TYPE_CHECKING:
    from transformers import PreTrainedModel

TEXTS = ["A compiler turns a model into native code.", "It is short."]


def made_up_inputs(name: str | Checkpoint, model: PreTrainedModel) -> dict[str, Array]:
    if model.main_input_name == "pixel_values":
        return {"pixel_values": noise(*image_shape(model.config))}
    if model.main_input_name != "input_ids":
        fix = f"give --input {model.main_input_name}=@FILE.npy"
        raise InputError(f"{type(model).__name__} needs an example of its inputs", fix=fix)
    try:
        inputs = dict(load_tokenizer(name)(TEXTS, padding=True, return_tensors="np"))
    except ModelError:  # a model may be compiled without its tokenizer
        ids = np.array([[3, 4, 5, 6, 7], [8, 9, 3, 0, 0]], I64)
        inputs = {"input_ids": ids, "attention_mask": (ids > 0).astype(I64)}
    return with_decoder_ids(inputs) if model.config.is_encoder_decoder else inputs


def noise(*shape: int) -> Array:
    """A batch of samples of that shape."""
    return np.random.default_rng(0).standard_normal((len(TEXTS), *shape), F32)


def with_decoder_ids(inputs: dict[str, Array]) -> dict[str, Array]:
    return inputs | {"decoder_input_ids": np.zeros((len(TEXTS), 3), I64)}
