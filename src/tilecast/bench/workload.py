"""A Hugging Face model, and inputs that suit it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilecast.bench.documents import read_json
from tilecast.bench.inputs import InputSpec, draw_all
from tilecast.bench.samples import Samples
from tilecast.errors import ModelError, OptionError, first_line
from tilecast.hub.heads import Head, choose_class
from tilecast.hub.loading import (
    image_shape,
    load_config,
    load_model,
    load_tokenizer,
    silence_transformers,
)
from tilecast.hub.question_answering import Question
from tilecast.ir.dtypes import F32, I64, Array
from tilecast.pipelines.questions import WINDOW

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig, PreTrainedModel

_HEADS = Head.QUESTION_ANSWERING, Head.IMAGE_CLASSIFICATION, Head.SEQUENCE_CLASSIFICATION


@dataclass(frozen=True)
class HubModel:
    """A name or a folder; or a config, or the path of one, which gets seeded random weights.

    It ends at its hidden states, unless it `keeps_head` and that is one of `_HEADS`.
    """

    model: str | Mapping[str, Any]
    keeps_head: bool = True

    def load(self) -> PreTrainedModel:
        model = self.model
        if isinstance(model, str) and model.endswith(".json"):
            model = read_json(Path(model))
        if isinstance(model, str):
            module = load_model(self._auto_class(load_config(model)), model)
        else:
            module = with_random_weights(model, self._auto_class)
        for part in module.modules():  # an encoder and a decoder have configs of their own
            if hasattr(part, "config"):
                part.config.use_cache = False
        return module

    def load_quietly(self, threads: int) -> PreTrainedModel:
        silence_transformers()
        import torch

        torch.set_num_threads(threads)
        return self.load()

    def _auto_class(self, config: PreTrainedConfig) -> str:
        return choose_class(config, among=_HEADS if self.keeps_head else ())


def with_random_weights(
    settings: Mapping[str, Any], auto_class_for: Callable[[PreTrainedConfig], str]
) -> PreTrainedModel:
    import torch
    import transformers

    torch.manual_seed(0)
    try:
        config = transformers.AutoConfig.for_model(**settings)
        auto_class = getattr(transformers, auto_class_for(config))
        return auto_class.from_config(config, dtype=torch.float32).eval()
    except Exception as error:
        problem = f"cannot build a model from the config: {first_line(error)[:100]}"
        raise ModelError(problem, fix="give a `model_type` and its settings") from error


def input_names(module: PreTrainedModel) -> list[str]:
    if module.main_input_name == "pixel_values":
        return ["pixel_values"]
    if module.main_input_name != "input_ids":
        problem = f"{type(module).__name__} takes {module.main_input_name}"
        raise OptionError(problem, fix="use a model of text or images")
    sides = ("", "decoder_") if module.config.is_encoder_decoder else ("",)
    return [side + name for side in sides for name in ("input_ids", "attention_mask")]


@dataclass(frozen=True)
class Workload:
    """One forward pass, on a question padded to `length`, on samples, or on seeded noise."""

    model: str
    batch: int
    length: int
    question: str | None = None
    context: str | None = None
    shortest: int | None = None  # sequences have from this many tokens to `length`
    samples: Samples | None = None

    def __post_init__(self) -> None:
        if (self.question is None) != (self.context is None):
            raise OptionError("--question and --context go together")
        if self.shortest and (self.question is not None or self.shortest > self.length):
            raise OptionError("--shortest is for random tokens, and is at most --length")

    def __str__(self) -> str:
        """It names an entry, so it says all that a baseline must have in common with this."""
        name = f"{self.model}, batch {self.batch}"
        if self.question is not None:
            return f"{name}, a question padded to {self.length}"
        if self.shortest:
            name += f", {self.shortest} to {self.length} tokens"
        elif self.length != WINDOW:
            name += f", {self.length} tokens"
        return f"{name}, {self.samples}" if self.samples else name

    def load(self) -> tuple[PreTrainedModel, dict[str, torch.Tensor]]:
        """The module and its input tensors."""
        import torch

        module = HubModel(self.model).load()
        return module, {name: torch.from_numpy(it) for name, it in self.arrays(module).items()}

    def arrays(self, module: PreTrainedModel) -> dict[str, Array]:
        if self.question is None or self.context is None:
            return self._drawn(module, calibrates=False)
        tokenizer = load_tokenizer(self.model)
        encoded = Question.encode(tokenizer, self.question, self.context, self.length, pad=True)
        names = sorted(encoded.inputs, key=lambda it: it == "token_type_ids")  # JAX takes it last
        return {name: encoded.inputs[name][:1].repeat(self.batch, 1).numpy() for name in names}

    def calibration(self, module: PreTrainedModel, samples: int) -> list[dict[str, Array]]:
        """Batches like the measured one, with other contents and no padding."""
        rows = -(-samples // self.batch) * self.batch
        arrays = replace(self, batch=rows, shortest=None)._drawn(module, calibrates=True)
        return [
            {name: array[start : start + self.batch] for name, array in arrays.items()}
            for start in range(0, rows, self.batch)
        ]

    def _drawn(self, module: PreTrainedModel, calibrates: bool) -> dict[str, Array]:
        names = input_names(module)
        specs = [self._random(name, module.config) for name in names]
        arrays = dict(zip(names, draw_all(specs, seed=int(calibrates)), strict=True))
        if self.samples is None:
            return arrays
        if "pixel_values" in arrays:
            return {"pixel_values": self.samples.pixels(self.model, self.batch, calibrates)}
        for ids, mask in zip(names[::2], names[1::2], strict=True):
            lengths = arrays[mask].sum(axis=1).tolist()
            arrays[ids] = self.samples.tokens(self.model, lengths, self.length, calibrates)
        return arrays

    def _random(self, name: str, config: PreTrainedConfig) -> InputSpec:
        if name == "pixel_values":
            return InputSpec((self.batch, *image_shape(config)), F32)
        shape = self.batch, self.length
        if name.endswith("input_ids"):
            return InputSpec(shape, I64, (0, config.get_text_config().vocab_size - 1))
        if name == "attention_mask" and self.shortest:
            return InputSpec(shape, I64, (self.shortest, self.length), is_mask=True)
        return InputSpec(shape, I64)
