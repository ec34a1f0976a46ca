"""/v1/completions."""

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import Field

from tilecast.errors import InputError
from tilecast.pipelines.generation.job import Completion, Job
from tilecast.serving.admission import require_few_characters, require_few_tokens
from tilecast.serving.decoding import Delta
from tilecast.serving.http.bodies import Many
from tilecast.serving.http.generation import MOST_CHOICES, Events, Generation, GenerationBody, Json
from tilecast.serving.http.models import Model, Models

_DEFAULT_TOKENS = 16  # OpenAI's
_Ids = Annotated[list[int], Field(min_length=1, fail_fast=True)]


class _CompletionBody(GenerationBody):
    prompt: str | _Ids | Many[str] | Many[_Ids]
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    best_of: Literal[1] = 1
    echo: Literal[False] = False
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
        self._spelled = Counter[int]()  # characters, by choice
        if (count := len(self._prompts) * body.n) > MOST_CHOICES:
            fix = f"ask for at most {MOST_CHOICES}"
            raise InputError(f"the request has {count} choices in all", fix=fix)

    def _jobs(self) -> list[Job]:
        require_few_characters(self._prompts, self._model.pipeline.context_length)
        prompts = [*map(self._model.pipeline.tokens_of, self._prompts)]
        require_few_tokens(sum(map(len, prompts)) * self._body.n)
        most, logprobs = self._body.max_tokens or _DEFAULT_TOKENS, self._body.logprobs
        return [job for tokens in prompts for job in self._jobs_for(tokens, most, logprobs)]

    def _choice(self, index: int, completion: Completion) -> Json:
        whole = Delta(index, completion.text, completion.logprobs or (), completion)
        return self._chunk_choices(whole)[0]

    def _chunk_choices(self, delta: Delta) -> list[Json]:
        index, logprobs, spellings = delta.choice, None, self._model.spellings
        if self._body.logprobs is not None:
            prompt = self._prompts[index // self._body.n]
            offset = self._spelled[index] + (len(prompt) if isinstance(prompt, str) else 0)
            logprobs = spellings.for_completion(delta.logprobs, offset)
            self._spelled[index] += spellings.characters(delta.logprobs)
        reason = delta.completion and delta.completion.finish_reason
        return [{"index": index, "text": delta.text, "logprobs": logprobs, "finish_reason": reason}]
