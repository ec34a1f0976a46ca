"""What text generation and transcription share: a decoder, perhaps an encoder, and a scheduler."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast.compiler import program_for
from tilecast.errors import InputError, OptionError
from tilecast.ir.dtypes import Array
from tilecast.pipelines.generation.beams import search
from tilecast.pipelines.generation.decoder import Decoder, Sight
from tilecast.pipelines.generation.job import Completion, Job
from tilecast.pipelines.generation.scheduler import Scheduler
from tilecast.pipelines.generation.settings import GenerationSettings
from tilecast.pipelines.pipeline import ENCODE, ENCODE_TILE, STEP, STEP_WITH_TILE, Pipeline
from tilecast.pipelines.tokenizer import Tokenizer, TokenizerSettings
from tilecast.runtime.kv_cache.program import StatefulProgram
from tilecast.runtime.machine import available_memory
from tilecast.runtime.module import Module

_SHARE_FOR_THE_CACHE = 4  # a quarter of the memory that is free


class Generator(Pipeline):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        described = module.pipeline
        self.tokenizer = Tokenizer(TokenizerSettings(**described["tokenizer"]))
        self.context_length: int | None = described["context_length"]
        self.defaults = GenerationSettings(**described["generation"])
        self.vocabulary_size: int = described["vocabulary_size"]
        module = replace(module, options=replace(module.options, skip_padding=False))
        step = self._kept(program_for(module, STEP))
        assert isinstance(step, StatefulProgram)
        has_encoder = ENCODE in module.functions
        self._encoder = self._kept(program_for(module, ENCODE)) if has_encoder else None
        sight = None
        if ENCODE_TILE in module.functions:
            programs = [self._kept(program_for(module, it)) for it in (ENCODE_TILE, STEP_WITH_TILE)]
            sight = Sight(programs[0], programs[1], described["image_marks"])
        self._decoder = Decoder(step, sight)
        room = available_memory() // _SHARE_FOR_THE_CACHE
        self.scheduler = Scheduler(self._decoder, room // max(step.bytes_per_token, 1))

    def _job(
        self,
        prompt: Sequence[int],
        settings: GenerationSettings,
        encode: Callable[[], Array] | None = None,
    ) -> Job:
        """Checks all that could fail a batch. Generation ends where the context does."""
        if not prompt:
            raise InputError("the prompt is empty")
        self._require_room(len(prompt))
        for token in (*prompt, *settings.named_tokens()):
            if not 0 <= token < self.vocabulary_size:
                fix = f"the model has {self.vocabulary_size} tokens"
                raise InputError(f"there is no token {token}", fix=fix)
        if self.context_length:
            room = self.context_length - len(prompt) + 1
            settings = replace(settings, max_new_tokens=min(settings.max_new_tokens, room))
        return Job(prompt, settings, self.tokenizer, encode)

    def _require_room(self, tokens: int) -> None:
        if self.context_length and tokens > self.context_length:
            problem = f"the prompt has {tokens} tokens, and the model takes {self.context_length}"
            raise InputError(problem, fix="shorten it")

    def _encoded(self, **inputs: Any) -> Array:
        assert self._encoder is not None
        return np.asarray(self._encoder(**inputs)["last_hidden_state"])

    def _completions(self, jobs: Sequence[Job]) -> list[Completion]:
        for job in jobs:
            if job.settings.num_beams > 1:
                self._steady.while_reading(self._search, job)
        return self._run(jobs)

    def _run(self, jobs: Sequence[Job]) -> list[Completion]:
        """Whoever stops waiting cancels them."""
        try:
            for job in (it for it in jobs if not it.is_done):
                self.scheduler.add(job)
            completions = []
            for job in jobs:
                self.scheduler.run_until(lambda: job.is_done)  # noqa: B023
                completions.append(job.completion())
            return completions
        finally:
            for job in jobs:
                job.is_cancelled = True

    def _pieces(self, job: Job) -> Iterator[str]:
        try:
            self.scheduler.add(job)
            while not job.is_done or job.pieces:
                self.scheduler.run_until(lambda: job.pieces or job.is_done)
                while job.pieces:
                    yield job.pieces.popleft()
            job.completion()  # which raises its error
        finally:
            job.is_cancelled = True

    def _search(self, job: Job) -> None:
        if job.settings.logprobs is not None:
            raise OptionError("beam search gives no logprobs", fix="give num_beams=1")
        encoded = job.encode() if job.encode else None
        for token in search(self._decoder, job.tokens, job.settings, encoded, job.tiles):
            if not job.is_done:
                job.append(token)
        if not job.is_done:
            raise InputError("the settings leave no token to choose")

    def _between_requests(self, work: Callable[[], None]) -> None:
        self.scheduler.between_jobs(work)
