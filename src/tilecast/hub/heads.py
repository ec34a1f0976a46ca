"""Chooses a model's head, and so the class of transformers that loads it."""

from __future__ import annotations

from collections.abc import Container
from enum import StrEnum
from typing import TYPE_CHECKING

from tilecast.errors import ModelError, OptionError

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

HEADLESS = "AutoModel"


class Head(StrEnum):
    """As in the names of transformers' classes."""

    QUESTION_ANSWERING = "ForQuestionAnswering"
    SEQUENCE_CLASSIFICATION = "ForSequenceClassification"
    TOKEN_CLASSIFICATION = "ForTokenClassification"
    MASKED_LM = "ForMaskedLM"
    IMAGE_CLASSIFICATION = "ForImageClassification"

    @property
    def auto_class(self) -> str:
        return HEADLESS + self


def head_of(class_name: str) -> Head | None:
    return next((head for head in Head if head in class_name), None)


def choose_class(
    config: PreTrainedConfig,
    named: str | None = None,
    *,
    among: Container[Head] | None = None,
    may_drop_head: bool = False,
) -> str:
    """The class that is `named`, or else the one that the checkpoint was saved from.

    With `among`, it is the auto class of the saved head if that is one of them, and else has no
    head. With `may_drop_head`, a saved class that transformers lacks gives way to one with none.
    """
    if named is not None:
        if not _is_model_class(named):
            fix = f"name a class of transformers, like {HEADLESS!r}"
            raise OptionError(f"head is {named!r}", fix=fix)
        return named
    is_timm_classifier = getattr(config, "pretrained_cfg", None) and config.num_labels
    unnamed = Head.IMAGE_CLASSIFICATION.auto_class if is_timm_classifier else HEADLESS
    saved, *_ = config.architectures or [unnamed]
    if among is not None:
        head = head_of(saved)
        return head.auto_class if head and head in among else HEADLESS
    if _is_model_class(saved):
        return saved
    remote = (getattr(config, "auto_map", None) or {}).items()
    for auto_class in (key for key, path in remote if str(path).endswith(f".{saved}")):
        return auto_class
    if may_drop_head:
        return HEADLESS
    problem = f"the model was saved from {saved}, which transformers does not have"
    raise ModelError(problem, fix="name a class with head=")


def _is_model_class(name: object) -> bool:
    import transformers

    found = getattr(transformers, str(name), None)
    is_auto = str(name).startswith(HEADLESS)
    return isinstance(found, type) and (is_auto or issubclass(found, transformers.PreTrainedModel))
