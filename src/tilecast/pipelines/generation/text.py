"""Text generation and chat."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from tilecast.errors import InputError, OptionError
from tilecast.ir.dtypes import I64
from tilecast.pipelines.chat import Messages, render_chat
from tilecast.pipelines.generation.generator import Generator
from tilecast.pipelines.generation.job import Completion, Constraint, Job
from tilecast.pipelines.pipeline import one_or_many
from tilecast.pipelines.tokenizer import require_text

# A text to go on from, the messages of a chat, or ids of tokens.
Prompt: TypeAlias = str | Messages | Sequence[int]


class TextGeneration(Generator):
    """Keywords are those of `GenerationSettings`, and default to the checkpoint's own."""

    task = "generation"

    def __call__(self, prompts: Prompt | Sequence[Prompt], **settings: Any) -> Any:
        """The new text for a prompt, or a list of those for a list of prompts."""
        completed = self.generate(prompts, **settings)
        return (
            completed.text if isinstance(completed, Completion) else [it.text for it in completed]
        )

    def generate(self, prompts: Prompt | Sequence[Prompt], **settings: Any) -> Any:
        """As a call, but each answer is a `Completion`."""

        def completions(listed: list[Prompt]) -> list[Completion]:
            return self._completions([self.job(prompt, **settings) for prompt in listed])

        return one_or_many(prompts, _is_one(prompts), completions)

    def stream(self, prompt: Prompt, **settings: Any) -> Iterator[str]:
        """The new text, piece by piece. It has one beam, whatever the checkpoint says."""
        if settings.setdefault("num_beams", 1) != 1:
            raise OptionError("beam search cannot stream", fix="leave out num_beams")
        return self._pieces(self.job(prompt, **settings))

    def job(
        self,
        prompt: Prompt,
        *,
        template: Mapping[str, Any] | None = None,
        constraint: Constraint | None = None,
        **settings: Any,
    ) -> Job:
        """For `scheduler`. `template` has more variables for the chat template, such as `tools`."""
        chosen, tokens = self.defaults.changed(**settings), self.tokens_of(prompt, template)
        if self._encoder is None:
            return self._job(tokens, chosen, constraint=constraint)
        self._job(tokens, chosen)  # checks the encoder's tokens
        encode = partial(self._encoded, input_ids=np.array([tokens], I64))
        job = self._job(self._module.pipeline["decoder_start"], chosen, encode, constraint)
        job.encoder_tokens = len(tokens)
        return job

    def tokens_of(self, prompt: Any, template: Mapping[str, Any] | None = None) -> list[int]:
        if isinstance(prompt, str):
            require_text(prompt, "prompt")
            return self.tokenizer.encode(prompt).ids
        if not isinstance(prompt, list | tuple | np.ndarray):
            fix = "give a text, a list of messages or a list of ids"
            raise InputError(f"the prompt is {type(prompt).__name__}", fix=fix)
        if all(isinstance(it, Integral) for it in prompt):
            return [*map(int, prompt)]
        text = render_chat(self.tokenizer.settings, [*prompt], **template or {})
        return self.tokenizer.encode(text, with_special_tokens=False).ids


def _is_one(given: Any) -> bool:
    is_listed = isinstance(given, list | tuple | np.ndarray) and len(given) > 0
    return isinstance(given, str) or (is_listed and isinstance(given[0], Mapping | Integral))
