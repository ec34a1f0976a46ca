"""A language model's work, and the text that its errors are taken on."""

from dataclasses import dataclass
from pathlib import Path

from tilecast.bench.samples import Samples
from tilecast.ir.dtypes import Array

CAUSAL = "AutoModelForCausalLM"


@dataclass(frozen=True)
class GenerationWorkload:
    """One sequence: a prompt, and then `new` steps of greedy decoding."""

    model: str
    prompt: int
    new: int
    samples: Samples | None = None  # without them, tokens are seeded and random

    def __str__(self) -> str:
        name = f"{self.model}, {self.new} tokens after a prompt of {self.prompt}"
        return f"{name}, {self.samples}" if self.samples else name


@dataclass(frozen=True)
class Passages:
    """What all engines are given."""

    checkpoint: str
    digest: str  # of its config and weights
    prompt: list[int]
    tokens: Array  # [passage, position]
    logits: Path  # float32's, at the `scored` positions

    @property
    def scored(self) -> slice:
        """The second half less the last, which is where llama.cpp's tool measures."""
        return slice(self.tokens.shape[1] // 2, -1)
