"""Answers the command's requests through transformers, for a model that no pipeline takes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tilecast.cli.answers import Request
from tilecast.errors import InputError, ModelError, first_line
from tilecast.hub.checkpoint import Checkpoint
from tilecast.hub.heads import Head, head_of
from tilecast.hub.loading import context_length, load, load_tokenizer
from tilecast.hub.question_answering import Question
from tilecast.pipelines.images import read_image
from tilecast.pipelines.questions import WINDOW

if TYPE_CHECKING:
    from transformers import BatchEncoding, Pipeline, PreTrainedModel, TextStreamer


class Task:
    fields: tuple[str, ...] = ("text",)

    def __init__(self, name: Checkpoint, model: PreTrainedModel) -> None:
        self.model = model

    def answer(self, requests: Sequence[Request]) -> Sequence[object]:
        """One batch."""
        try:
            return self._answers(requests)
        except ValueError as error:  # how tokenizers, image processors and pipelines refuse
            raise InputError(f"transformers refuses the input: {first_line(error)}") from error

    def _answers(self, requests: Sequence[Request]) -> Sequence[object]:
        raise NotImplementedError


class _TextTask(Task):
    def __init__(self, name: Checkpoint, model: PreTrainedModel) -> None:
        super().__init__(name, model)
        self.tokenizer = load_tokenizer(name)
        self.tokenizer.padding_side = "right"  # or a text's positions would depend on its batch
        self.longest = min(context_length(model.config) or 2**62, self.tokenizer.model_max_length)

    def encode(self, texts: list[str], **settings: Any) -> BatchEncoding:
        encoding = self.tokenizer(texts, padding=True, return_tensors="pt", **settings)
        field = self.fields[0]
        if not encoding["attention_mask"].any(1).all():
            raise InputError(f"the {field} is empty")
        if (length := encoding["input_ids"].shape[1]) > self.longest:
            problem = f"the {field} has {length} tokens, and the model takes {self.longest}"
            raise InputError(problem, fix="shorten it")
        return encoding


class _Embedding(_TextTask):
    """The mean of the last hidden states of the real tokens."""

    def _answers(self, requests: Sequence[Request]) -> Sequence[object]:
        inputs = self.encode([it["text"] for it in requests])
        mask = inputs["attention_mask"][..., None]
        return ((self.model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)).tolist()


class _TextLabels(_TextTask):
    pipeline = "text-classification"

    @cached_property
    def _run(self) -> Pipeline:
        return _pipeline(self.pipeline, self.model, tokenizer=self.tokenizer)

    def _answers(self, requests: Sequence[Request]) -> Sequence[object]:
        texts = [it["text"] for it in requests]
        self.encode(texts)  # names a text that is empty or too long, as the pipeline would not
        return self._run(texts, batch_size=len(texts))


class _TokenLabels(_TextLabels):
    pipeline = "token-classification"


class _MaskedWords(_TextLabels):
    pipeline = "fill-mask"

    def _answers(self, requests: Sequence[Request]) -> Sequence[object]:
        if not all(self.tokenizer.mask_token in it["text"] for it in requests):
            raise InputError(f"the text has no {self.tokenizer.mask_token} to fill")
        answers = super()._answers(requests)
        return answers if len(requests) > 1 else [answers]  # this pipeline unwraps a list of one


class _Answers(_TextTask):
    fields = ("question", "context")

    def _answers(self, requests: Sequence[Request]) -> Sequence[object]:
        """Each question is a batch of its own, of the windows over its context."""
        answers = []
        for request in requests:
            texts = request["question"], request["context"]
            question = Question.encode(self.tokenizer, *texts, min(WINDOW, self.longest))
            result = self.model(**question.inputs)
            answers.append(question.answer(result.start_logits, result.end_logits))
        return answers


class Generation(_TextTask):
    fields: tuple[str, ...] = ("prompt",)

    def __init__(
        self, name: Checkpoint, model: PreTrainedModel, most_tokens: int, as_chat: bool
    ) -> None:
        super().__init__(name, model)
        self._most_tokens, self._as_chat = most_tokens, as_chat
        if as_chat and not self.tokenizer.chat_template:
            raise ModelError("the model has no chat template", fix="leave out --chat")

    def stream(self, request: Request, streamer: TextStreamer) -> None:
        self._generate([request["prompt"]], streamer=streamer, num_beams=1)  # beams cannot stream

    def _answers(self, requests: Sequence[Request]) -> Sequence[object]:
        return self._generate([it["prompt"] for it in requests])

    def _generate(self, prompts: list[str], **settings: Any) -> list[str]:
        continues = not self.model.config.is_encoder_decoder
        if self._as_chat:
            prompts = list(map(self._as_message, prompts))
        side = "left" if continues else "right"
        inputs = self.encode(prompts, padding_side=side, add_special_tokens=not self._as_chat)
        length = inputs["input_ids"].shape[1] if continues else 1
        tokens = self.model.generate(
            inputs["input_ids"],
            attention_mask=inputs["attention_mask"],
            max_new_tokens=min(self._most_tokens, self.longest - length + 1),
            num_return_sequences=1,
            pad_token_id=self.tokenizer.pad_token_id,
            **settings,
        )
        return self.tokenizer.batch_decode(tokens[:, length:], skip_special_tokens=True)

    def _as_message(self, prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )


class _ImageEmbedding(Task):
    fields = ("image",)

    def __init__(self, name: Checkpoint, model: PreTrainedModel) -> None:
        super().__init__(name, model)
        self.processor = load("AutoImageProcessor", name, backend="pil")

    def _answers(self, requests: Sequence[Request]) -> Sequence[object]:
        images = [read_image(it["image"]) for it in requests]
        result = self.model(**self.processor(images, return_tensors="pt"))
        pooled = result.get("pooler_output", result.last_hidden_state[:, 0])
        return pooled.flatten(1).tolist()


class _ImageLabels(_ImageEmbedding):
    @cached_property
    def _run(self) -> Pipeline:
        return _pipeline("image-classification", self.model, image_processor=self.processor)

    def _answers(self, requests: Sequence[Request]) -> Sequence[object]:
        images = [read_image(it["image"]) for it in requests]
        return self._run(images, batch_size=len(images))


_BY_HEAD: dict[Head | None, type[Task]] = {
    Head.QUESTION_ANSWERING: _Answers,
    Head.SEQUENCE_CLASSIFICATION: _TextLabels,
    Head.TOKEN_CLASSIFICATION: _TokenLabels,
    Head.MASKED_LM: _MaskedWords,
    Head.IMAGE_CLASSIFICATION: _ImageLabels,
}


def task_for(model: PreTrainedModel) -> type[Task]:
    kind, takes = type(model).__name__, model.main_input_name
    task = _BY_HEAD.get(head_of(kind))
    if task is None and model.can_generate() and takes == "input_ids":
        task = Generation
    if task is None and model.base_model is model and not model.config.is_encoder_decoder:
        task = {"input_ids": _Embedding, "pixel_values": _ImageEmbedding}.get(takes)
    if task is None:
        raise ModelError(f"no command runs a {kind}", fix="use `tilecast.from_pretrained`")
    return task


def _pipeline(task: str, model: PreTrainedModel, **preprocessor: Any) -> Pipeline:
    import transformers

    return transformers.pipeline(task, model=model, device="cpu", **preprocessor)
