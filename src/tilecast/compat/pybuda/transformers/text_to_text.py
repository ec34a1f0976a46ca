"""The pipelines of transformers 4 for models with an encoder and a decoder."""

from dataclasses import dataclass
from typing import Any

from tilecast.compat.refusals import Misuse

_KEY_OF_TASK = {
    "text2text-generation": "generated_text",
    "summarization": "summary_text",
    "translation": "translation_text",
}


def is_text_to_text(task: str) -> bool:
    return task.partition("_")[0] in _KEY_OF_TASK  # as in translation_en_to_de


@dataclass
class TextToText:
    task: str
    model: Any
    tokenizer: Any
    settings: dict[str, Any]  # the defaults for those of a call

    def __call__(self, texts: str | list[str], **settings: Any) -> list[Any]:
        """A dict for each text, or a list of them if several are asked for."""
        prompts = [texts] if isinstance(texts, str) else texts
        if not isinstance(prompts, list) or not all(isinstance(text, str) for text in prompts):
            raise Misuse("it takes a text, or a list of texts", at=self.task)
        own = (getattr(self.model.config, "task_specific_params", None) or {}).get(self.task, {})
        settings = own | self.settings | settings
        size = settings.pop("batch_size", None) or 1
        answers = [
            answer
            for at in range(0, len(prompts), size)
            for answer in self._answers(prompts[at : at + size], **settings)
        ]
        if isinstance(texts, str):
            return answers[0]
        return [answer[0] if len(answer) == 1 else answer for answer in answers]

    def _answers(
        self,
        prompts: list[str],
        prefix: str = "",
        truncation: bool = False,
        clean_up_tokenization_spaces: bool = False,
        **settings: Any,
    ) -> list[list[dict[str, str]]]:
        inputs = self.tokenizer(
            [prefix + prompt for prompt in prompts],
            padding=len(prompts) > 1,
            truncation=truncation,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        texts = self.tokenizer.batch_decode(
            self.model.generate(**inputs, **settings),
            skip_special_tokens=True,
            clean_up_tokenization_spaces=clean_up_tokenization_spaces,
        )
        key, count = _KEY_OF_TASK[self.task.partition("_")[0]], len(texts) // len(prompts)
        return [
            [{key: text} for text in texts[at : at + count]] for at in range(0, len(texts), count)
        ]
