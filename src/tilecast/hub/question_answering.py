"""A question and its context as a transformers model takes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.errors import InputError
from tilecast.pipelines.questions import best_span, require_short


@dataclass(frozen=True)
class Question:
    """A context that does not fit one window is read in several, which overlap by a third."""

    context: str
    encoding: Any
    inputs: dict[str, Any]

    @staticmethod
    def encode(
        tokenizer: Any, question: str, context: str, window: int, pad: bool = False
    ) -> "Question":
        for name, text in {"question": question, "context": context}.items():
            if not tokenizer.tokenize(text.strip()):
                raise InputError(f"the {name} is empty")
        marks = tokenizer.num_special_tokens_to_add(pair=True)
        require_short(len(tokenizer.tokenize(question)) + marks, window)
        encoding = tokenizer(
            question,
            context,
            max_length=window,
            stride=window // 3,
            truncation="only_second",
            padding="max_length" if pad else "longest",
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        return Question(context, encoding, {it: encoding[it] for it in tokenizer.model_input_names})

    def answer(self, start_logits: Any, end_logits: Any) -> str:
        """The likeliest span that lies within the context."""
        starts, ends = [*np.asarray(start_logits)], [*np.asarray(end_logits)]
        return best_span(self.context, self.encoding.encodings, starts, ends)
