"""Sentence embeddings, pooled and finished as sentence-transformers does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilecast.errors import OptionError
from tilecast.ir.dtypes import F32, Array
from tilecast.pipelines.activations import ACTIVATIONS
from tilecast.pipelines.pipeline import one_or_many
from tilecast.pipelines.text import Outputs, TextPipeline
from tilecast.pipelines.tokenizer import Encoding, require_text
from tilecast.runtime.module import Module

# Each takes the states of the tokens that count, and their positions from 1.
POOLINGS: dict[str, Callable[[Array, Array], Array]] = {
    "cls": lambda states, _: states[0],
    "max": lambda states, _: states.max(0),
    "mean": lambda states, _: states.mean(0),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states, positions: positions @ states / positions.sum(),
    "lasttoken": lambda states, _: states[-1],
}


@dataclass(frozen=True)
class EmbeddingSettings:
    pooling: Sequence[str] = ("mean",)  # their results are joined
    pools_the_prompt: bool = True
    # After pooling: {"kind": "normalise"}, or "dense" with an activation and names of weights.
    layers: Sequence[dict[str, Any]] = ()
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str | None = None  # by name
    dimensions: int | None = None  # that are kept
    truncates: bool = False


class Embedding(TextPipeline):
    task = "embedding"

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.settings = EmbeddingSettings(**module.pipeline["settings"])

    def __call__(
        self,
        texts: str | Sequence[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
    ) -> Array:
        """A vector for a text, or a row for each of several.

        A `prompt` goes before each text, and `prompt_name` picks one of the checkpoint's. By
        default, a text that is too long is cut if the checkpoint is of sentence-transformers.
        """
        prefix = self.prompt_named(prompt_name) if prompt is None else prompt
        cut = self.settings.truncates if truncate is None else truncate

        def vectors(listed: list[str]) -> Array:
            for text in (prefix, *listed):
                require_text(text)
            return self.embed([self.tokenize(prefix + text, cut) for text in listed], prefix)

        return one_or_many(texts, isinstance(texts, str), vectors)

    def prompt_named(self, name: str | None) -> str:
        prompts, name = self.settings.prompts, name or self.settings.default_prompt
        if name is not None and name not in prompts:
            fix = f"use {' or '.join(map(repr, prompts))}" if prompts else "give prompt= instead"
            raise OptionError(f"the model has no prompt called {name!r}", fix=fix)
        return "" if name is None else prompts[name]

    def embed(self, encodings: Sequence[Encoding], prompt: str = "") -> Array:
        """The vectors of texts that `tokenize` has read, each with `prompt` at its start."""
        skipped = 0
        if prompt and not self.settings.pools_the_prompt:
            alone = self.tokenizer.encode(prompt)
            skipped = len(alone) - alone.special_tokens_mask[-1]

        def vector(encoding: Encoding, outputs: Outputs) -> Array:
            first = min(skipped, len(encoding) - 1)
            states = outputs["last_hidden_state"][first : len(encoding)]
            positions = np.arange(first + 1, len(encoding) + 1, dtype=F32)
            pooled = [POOLINGS[name](states, positions) for name in self.settings.pooling]
            return self._finished(np.concatenate(pooled))

        vectors = self._answers(encodings, vector)
        return np.stack(vectors) if vectors else np.empty((0, 0), F32)

    def _finished(self, vector: Array) -> Array:
        weights = self._module.weights.sources
        for layer in self.settings.layers:
            if layer["kind"] == "normalise":
                vector = vector / max(np.linalg.norm(vector), F32.type(1e-12))
            else:
                bias = weights[layer["bias"]] if layer["bias"] else 0
                vector = ACTIVATIONS[layer["activation"]](weights[layer["weight"]] @ vector + bias)
        return vector[: self.settings.dimensions]
