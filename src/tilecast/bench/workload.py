"""What a benchmark runs."""

from dataclasses import dataclass
from typing import Any

from tilecast.errors import OptionError
from tilecast.hub.loading import load, load_model
from tilecast.hub.question_answering import Question


@dataclass(frozen=True)
class Workload:
    """A question-answering model, on a question padded to `length` or on seeded random tokens."""

    model: str
    batch: int
    length: int
    question: str | None = None
    context: str | None = None

    def __post_init__(self) -> None:
        if (self.question is None) != (self.context is None):
            raise OptionError("--question and --context go together")

    def load(self) -> tuple[Any, dict[str, Any]]:
        """The module and its inputs."""
        module = load_model("AutoModelForQuestionAnswering", self.model)
        import torch

        if self.question is None or self.context is None:
            shape, random = (self.batch, self.length), torch.Generator().manual_seed(0)
            ids = torch.randint(module.config.vocab_size, shape, generator=random)
            return module, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        tokenizer = load("AutoTokenizer", self.model)
        encoded = Question.encode(tokenizer, self.question, self.context, self.length, pad=True)
        return module, {name: it[:1].repeat(self.batch, 1) for name, it in encoded.inputs.items()}
