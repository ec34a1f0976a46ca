"""Extractive question answering: from text to tokens, and from logits to a span of the text."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.errors import InputError

WINDOW = 384  # tokens, as these models were fine-tuned
_LONGEST_ANSWER = 30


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
        asked = len(tokenizer.tokenize(question)) + tokenizer.num_special_tokens_to_add(pair=True)
        if asked > window // 2:
            raise InputError(f"the question has {asked} tokens", fix=f"keep it to {window // 2}")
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
        starts, ends = np.asarray(start_logits), np.asarray(end_logits)
        spans = []
        for window in range(len(starts)):
            (inside,) = np.nonzero([part == 1 for part in self.encoding.sequence_ids(window)])
            lengths = inside[None, :] - inside[:, None]
            scores = np.add.outer(starts[window, inside], ends[window, inside])
            scores[(lengths < 0) | (lengths >= _LONGEST_ANSWER)] = -np.inf
            first, last = np.unravel_index(scores.argmax(), scores.shape)
            offsets = self.encoding["offset_mapping"][window]
            spans.append((scores[first, last], offsets[inside[first], 0], offsets[inside[last], 1]))
        _, begin, end = max(spans)
        return self.context[begin:end]
