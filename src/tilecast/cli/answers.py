"""Puts the command's requests to a pipeline, and gives answers that JSON can hold."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from tilecast.errors import ModelError
from tilecast.pipelines.tokenizer import require_text

Request: TypeAlias = Mapping[str, str]

_FIELDS = {
    "generation": ("prompt",),
    "image-classification": ("image",),
    "image-embedding": ("image",),
    "question-answering": ("question", "context"),
    "transcription": ("audio",),
}


class Answers(Protocol):
    fields: tuple[str, ...]

    def answer(self, requests: Sequence[Request]) -> Sequence[object]:
        """One batch."""


class PipelineAnswers:
    def __init__(self, pipeline: Any, settings: Mapping[str, Any], as_chat: bool) -> None:
        """`settings` are keywords of each call."""
        self.fields: tuple[str, ...] = _FIELDS.get(pipeline.task, ("text",))
        self._pipeline, self._settings, self._as_chat = pipeline, settings, as_chat
        if as_chat and not pipeline.tokenizer.settings.chat_templates:
            raise ModelError("the model has no chat template", fix="leave out --chat")

    def answer(self, requests: Sequence[Request]) -> Sequence[object]:
        if self._pipeline.task == "question-answering":
            return [self._pipeline(it["question"], it["context"]) for it in requests]
        if self._pipeline.task == "reranking":  # a line may have a query, or not
            return [self._pipeline(self._input(it)) for it in requests]
        answers = self._pipeline([*map(self._input, requests)], **self._settings)
        return answers.tolist() if isinstance(answers, np.ndarray) else answers

    def stream(self, request: Request) -> Iterator[str]:
        return self._pipeline.stream(self._input(request), **self._settings)

    def _input(self, request: Request) -> Any:
        given = request[self.fields[0]]
        if self._pipeline.task == "reranking" and "query" in request:
            require_text(request["query"], "query")
            return request["query"], given
        return [{"role": "user", "content": given}] if self._as_chat else given
