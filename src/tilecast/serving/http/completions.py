"""/v1/completions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from tilecast.errors import InputError
from tilecast.pipelines.generation.job import Completion, Job
from tilecast.serving.admission import require_few_characters, require_few_tokens
from tilecast.serving.decoding import Delta
from tilecast.serving.http.bodies import Many
from tilecast.serving.http.failures import Refusal
from tilecast.serving.http.generation import MOST_CHOICES, Events, Generation, GenerationBody, Json
from tilecast.serving.http.models import Model, Models

_Ids = Annotated[list[int], Field(min_length=1, fail_fast=True)]


class _CompletionBody(GenerationBody):
    prompt: str | _Ids | Many[str] | Many[_Ids]
    max_tokens: Annotated[int, Field(ge=0)] = 16
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    best_of: Literal[1] = 1
    echo: bool = False
    suffix: Literal[""] = ""


async def complete(models: Models, data: bytes) -> Json | Events:
    body = _CompletionBody.parsed(data)
    return await _Completions(models.chosen(body.model, "generation"), body).answer()


class _Completions(Generation):
    id_prefix, kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(self, model: Model, body: _CompletionBody) -> None:
        super().__init__(model, body)
        is_one = isinstance(body.prompt, str) or isinstance(body.prompt[0], int)
        self._body = body
        self._prompts: Any = [body.prompt] if is_one else body.prompt
        self._made: list[Job] = []
        self._offsets: dict[int, int] = {}  # in characters, of each choice's next token
        if (count := len(self._prompts) * body.n) > MOST_CHOICES:
            fix = f"ask for at most {MOST_CHOICES}"
            raise InputError(f"the request has {count} choices in all", fix=fix)

    def _jobs(self) -> list[Job]:
        require_few_characters(self._prompts, self._model.pipeline.context_length)
        prompts = [*map(self._model.pipeline.tokens_of, self._prompts)]
        require_few_tokens(sum(map(len, prompts)) * self._body.n)
        most, logprobs = max(self._body.max_tokens, 1), self._body.logprobs
        self._made = [job for tokens in prompts for job in self._jobs_for(tokens, most, logprobs)]
        for job in self._made:
            if self._body.echo and job.encode:
                raise Refusal(400, "a model with an encoder cannot echo", param="echo")
            job.prompt_logprobs = [] if self._body.echo and logprobs is not None else None
            job.continue_text()
        return self._made

    def _choice(self, index: int, completion: Completion) -> Json:
        whole = Delta(index, completion.text, completion.logprobs or (), completion)
        return self._chunk_choices(whole)[0]

    def _chunk_choices(self, delta: Delta) -> list[Json]:
        index, text, entries = delta.choice, delta.text, [*delta.logprobs]
        reason = delta.completion and delta.completion.finish_reason
        if not self._body.max_tokens:  # a job always makes one
            text, entries, reason = "", [], reason and "length"
        job, first, spellings = self._made[index], None, self._model.spellings
        if index not in self._offsets:
            prompt = self._text_of(index)
            self._offsets[index] = len(prompt)
            if self._body.echo:
                self._offsets[index] -= sum(map(spellings.characters, job.tokens[: job.prompted]))
                text, first = prompt + text, job.tokens[0]
                entries = [*(job.prompt_logprobs or ()), *entries]
        logprobs = None
        if self._body.logprobs is not None:
            spelled = spellings.for_completion(entries, self._offsets[index], first)
            logprobs, self._offsets[index] = spelled
        return [{"index": index, "text": text, "logprobs": logprobs, "finish_reason": reason}]

    def _text_of(self, index: int) -> str:
        """The prompt of that choice."""
        if isinstance(prompt := self._prompts[index // self._body.n], str):
            return prompt
        return self._model.pipeline.tokenizer.spelled(prompt, with_special_tokens=True)

    def _usage(self, completions: Sequence[Completion]) -> Json:
        most = self._body.max_tokens
        return super()._usage([replace(made, tokens=made.tokens[:most]) for made in completions])
