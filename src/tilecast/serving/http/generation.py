"""What completions and chat completions share: parameters, choices, usage and the envelope."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Annotated, Any, ClassVar, TypeAlias

from pydantic import Field

from tilecast.pipelines.generation.job import Completion, Constraint, Job
from tilecast.pipelines.generation.text import Prompt
from tilecast.serving.decoding import Delta
from tilecast.serving.http.bodies import Body, Part
from tilecast.serving.http.models import Model

Json: TypeAlias = dict[str, Any]
Events: TypeAlias = AsyncGenerator[Json]

MOST_CHOICES = 128
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(max_length=1000)]
_TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]
# These mean the same to a pipeline, which checks their ranges.
_SETTINGS = {"temperature", "top_p", "top_k", "min_p", "seed"}
_SETTINGS |= {"frequency_penalty", "presence_penalty", "repetition_penalty"}


class _StreamOptions(Part):
    include_usage: bool = False


class GenerationBody(Body):
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    stop: _Stop | Annotated[list[_Stop], Field(fail_fast=True)] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: float | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    logit_bias: dict[_TokenId, Annotated[float, Field(ge=-100, le=100)]] = {}
    user: str = ""  # has no effect
    # Beyond OpenAI's, under the names that other servers give them.
    top_k: int | None = None
    min_p: float | None = None
    min_tokens: Annotated[int, Field(ge=0)] | None = None
    repetition_penalty: float | None = None


class Generation(ABC):
    """One request. A subclass makes its jobs, and shapes its choices."""

    id_prefix: ClassVar[str]
    kind: ClassVar[str]
    chunk_kind: ClassVar[str]

    def __init__(self, model: Model, body: GenerationBody) -> None:
        self._model, self._common = model, body
        self._envelope = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model.name,
        }

    async def answer(self) -> Json | Events:
        if self._common.stream:
            return self._events()
        completions = await self._model.engine.completions(self._jobs)
        choices = [self._choice(*numbered) for numbered in enumerate(completions)]
        usage = self._usage(completions)
        return self._envelope | {"object": self.kind, "choices": choices, "usage": usage}

    @abstractmethod
    def _jobs(self) -> Sequence[Job]:
        """It runs on one of the engine's threads."""

    @abstractmethod
    def _choice(self, index: int, completion: Completion) -> Json: ...

    @abstractmethod
    def _chunk_choices(self, delta: Delta) -> list[Json]:
        """Each goes in a chunk of its own."""

    def _jobs_for(
        self,
        prompt: Prompt,
        max_tokens: int | None,
        logprobs: int | None,
        new_constraint: Callable[[], Constraint | None] = lambda: None,
    ) -> list[Job]:
        """`n` of them, with successive seeds."""
        body, pipeline, most = self._common, self._model.pipeline, self._model.max_new_tokens
        settings = body.model_dump(include=_SETTINGS, exclude_none=True)
        stops = [body.stop] if isinstance(body.stop, str) else body.stop
        settings |= {
            "max_new_tokens": min(max_tokens or most, most),
            "stop": [*pipeline.defaults.stop, *filter(None, stops)],
            "logit_bias": {int(token): bias for token, bias in body.logit_bias.items()},
            "logprobs": logprobs,
            "num_beams": 1,
        }
        if body.min_tokens is not None:
            settings["min_new_tokens"] = body.min_tokens
        seeds = (None if body.seed is None else body.seed + at for at in range(body.n))
        jobs = [pipeline.job(prompt, **settings | {"seed": seed}) for seed in seeds]
        for job in jobs:
            job.constraint = new_constraint()
        return jobs

    async def _events(self) -> Events:
        has_usage, completions = self._common.stream_options.include_usage, {}
        chunk = self._envelope | {"object": self.chunk_kind}
        async with aclosing(self._model.engine.deltas(self._jobs)) as deltas:
            async for delta in deltas:
                for choice in self._chunk_choices(delta):
                    yield chunk | {"choices": [choice]} | ({"usage": None} if has_usage else {})
                if delta.completion:
                    completions[delta.choice] = delta.completion
        if has_usage:
            usage = self._usage([completions[index] for index in sorted(completions)])
            yield chunk | {"choices": [], "usage": usage}

    def _usage(self, completions: Sequence[Completion]) -> Json:
        """A prompt counts once, however many choices it has."""
        firsts = completions[:: self._common.n]
        prompt = sum(first.prompt_tokens for first in firsts)
        generated = sum(len(completion.tokens) for completion in completions)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": sum(one.cached_tokens for one in firsts)},
        }
