"""Extractive question answering: the span of a context that answers a question."""

from collections.abc import Sequence

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import Array
from tilecast.pipelines.text import TextPipeline
from tilecast.pipelines.tokenizer import Encoding, require_text

WINDOW = 384  # tokens, as these models were fine-tuned
_LONGEST_ANSWER = 30


class QuestionAnswering(TextPipeline):
    task = "question-answering"

    def __call__(self, question: str, context: str) -> str:
        """A context that does not fit one window is read in several, which overlap by a third."""
        window, encode = min(WINDOW, self.context_length or WINDOW), self.tokenizer.encode
        for name, text in {"question": question, "context": context}.items():
            require_text(text, name)
            if not encode(text.strip(), with_special_tokens=False).ids:
                raise InputError(f"the {name} is empty")
        require_short(len(encode(question, "")), window)
        first = encode(question, context, cut_to=window, stride=window // 3, strategy="only_second")
        windows = [first, *first.overflowing]
        logits = self._answers(windows, lambda _, it: (it["start_logits"], it["end_logits"]))
        return best_span(context, windows, *zip(*logits, strict=True))


def require_short(question_tokens: int, window: int) -> None:
    if question_tokens > window // 2:
        problem = f"the question has {question_tokens} tokens"
        raise InputError(problem, fix=f"keep it to {window // 2}")


def best_span(
    context: str, windows: Sequence[Encoding], starts: Sequence[Array], ends: Sequence[Array]
) -> str:
    """The likeliest that lies within the context, by the logits of each window."""
    spans = []
    for window, start_logits, end_logits in zip(windows, starts, ends, strict=True):
        (inside,) = np.nonzero([part == 1 for part in window.sequence_ids])
        lengths = inside[None, :] - inside[:, None]
        scores = np.add.outer(start_logits[inside], end_logits[inside])
        scores[(lengths < 0) | (lengths >= _LONGEST_ANSWER)] = -np.inf
        first, last = np.unravel_index(scores.argmax(), scores.shape)
        offsets = window.offsets
        spans.append((scores[first, last], offsets[inside[first]][0], offsets[inside[last]][1]))
    _, begin, end = max(spans)
    return context[begin:end]
