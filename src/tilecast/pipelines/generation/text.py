"""Text generation and chat."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from tilecast.errors import InputError, OptionError, UnsupportedError
from tilecast.ir.dtypes import I64
from tilecast.pipelines.chat import Messages, render_chat
from tilecast.pipelines.generation.generator import Generator
from tilecast.pipelines.generation.images import PromptImages, TokenizedPrompt, images_in
from tilecast.pipelines.generation.job import Completion, Job
from tilecast.pipelines.pipeline import one_or_many
from tilecast.pipelines.tokenizer import require_text

# A text to go on from, the messages of a chat, or ids of tokens.
Prompt: TypeAlias = str | Messages | Sequence[int] | TokenizedPrompt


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
        images: Any = (),
        template: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Job:
        """For `scheduler`. `template` has more variables for the chat template, such as `tools`."""
        chosen = self.defaults.changed(**settings)
        tokens, tiles = self._tokenized(prompt, template, images)
        if self._encoder is None:
            job = self._job(tokens, chosen)
            job.tiles = tiles
            return job
        self._job(tokens, chosen)  # checks the encoder's tokens
        encode = partial(self._encoded, input_ids=np.array([tokens], I64))
        job = self._job(self._module.pipeline["decoder_start"], chosen, encode)
        job.encoder_tokens = len(tokens)
        return job

    def tokens_of(self, prompt: Any, template: Mapping[str, Any] | None = None) -> list[int]:
        return self._tokenized(prompt, template, ()).tokens

    def tokenized_chat(self, text: str, images: Sequence[Any] = ()) -> TokenizedPrompt:
        """For a chat template's text. A processor adds the first token, if the text lacks it."""
        settings = self.tokenizer.settings
        has_first = text.startswith(settings.special_tokens.get("bos_token", ()))
        return self._with_images(text, images, settings.has_processor and not has_first)

    def _tokenized(
        self, prompt: Any, template: Mapping[str, Any] | None, images: Any
    ) -> TokenizedPrompt:
        if isinstance(prompt, TokenizedPrompt):
            return prompt
        images = [*images] if isinstance(images, list | tuple) else [images] * (images is not None)
        if isinstance(prompt, str):
            require_text(prompt, "prompt")
            return self._with_images(prompt, images, with_special_tokens=True)
        if not isinstance(prompt, list | tuple | np.ndarray):
            fix = "give a text, a list of messages or a list of ids"
            raise InputError(f"the prompt is {type(prompt).__name__}", fix=fix)
        if all(isinstance(it, Integral) for it in prompt):
            if images:
                raise InputError("images cannot go with ids", fix="give a text or messages")
            return TokenizedPrompt([*map(int, prompt)])
        if (held := images_in([*prompt])) and images:
            raise InputError("images are given both in the messages and beside them")
        if held:
            self.require_sight()
        text = render_chat(self.tokenizer.settings, [*prompt], **template or {})
        return self.tokenized_chat(text, held or images)

    def require_sight(self) -> None:
        """Raises unless prompts may have images."""
        if self._images is None and (reason := self._module.pipeline.get("why_no_images")):
            problem = f"this model's pipeline takes no images: {reason}"
            raise UnsupportedError(problem, fix="use `tilecast.from_pretrained`")
        if self._images is None:
            raise InputError("the model takes no images")

    def _with_images(
        self, text: str, images: Sequence[Any], with_special_tokens: bool
    ) -> TokenizedPrompt:
        if images:
            self.require_sight()
        if self._images is None:
            encoding = self.tokenizer.encode(text, with_special_tokens=with_special_tokens)
            return TokenizedPrompt(encoding.ids)
        most = self.context_length
        return self._images.tokenized(self.tokenizer, text, images, with_special_tokens, most)

    @cached_property
    def _images(self) -> PromptImages | None:
        described = self._module.pipeline.get("prompt_images")
        return described and PromptImages.of(described)


def _is_one(given: Any) -> bool:
    is_listed = isinstance(given, list | tuple | np.ndarray) and len(given) > 0
    return isinstance(given, str | TokenizedPrompt) or (
        is_listed and isinstance(given[0], Mapping | Integral)
    )
