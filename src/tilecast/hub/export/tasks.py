"""What a checkpoint's config says of its task, whatever form its weights have."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from tilecast.errors import OptionError, UnsupportedError
from tilecast.hub.export.sentence_transformers import Sentences, pair_activation
from tilecast.hub.export.tokenizers import USE_TRANSFORMERS
from tilecast.hub.heads import Head
from tilecast.pipelines.embedding import EmbeddingSettings
from tilecast.pipelines.labels import LabelSettings

HEADS = {
    "image-classification": Head.IMAGE_CLASSIFICATION,
    "question-answering": Head.QUESTION_ANSWERING,
    "text-classification": Head.SEQUENCE_CLASSIFICATION,
    "token-classification": Head.TOKEN_CLASSIFICATION,
    "reranking": Head.SEQUENCE_CLASSIFICATION,
}
_TEXT_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}
_NO_LIMIT = 1 << 30  # a tokenizer that knows of none gives a larger length


def task_with(head: Head | None, config: Mapping[str, Any]) -> str | None:
    if head is Head.SEQUENCE_CLASSIFICATION and len(label_settings(config).labels) == 1:
        return "reranking"
    return next((task for task, own in HEADS.items() if own is head), None)


def require_task(name: str, found: str, asked: str | None) -> None:
    """A reranker is a classifier too."""
    if asked not in (None, found) and (asked, found) != ("text-classification", "reranking"):
        raise OptionError(f"{name!r} is a model for {found}, and not for {asked}")


def require_text_inputs(names: Mapping[str, object]) -> None:
    if extra := names.keys() - _TEXT_INPUTS:
        raise UnsupportedError(f"the model needs {min(extra)} beside a text", fix=USE_TRANSFORMERS)


def least_limit(*lengths: int | None) -> int | None:
    return min((it for it in lengths if it and 0 < it < _NO_LIMIT), default=None)


def text_settings(task: str, sentences: Sentences, config: Mapping[str, Any]) -> dict[str, Any]:
    if task == "embedding":
        return asdict(sentences.settings or EmbeddingSettings())
    if task == "reranking":
        activation = pair_activation(sentences, config)
        return asdict(replace(label_settings(config), pair_activation=activation))
    return asdict(label_settings(config))


def label_settings(config: Mapping[str, Any]) -> LabelSettings:
    named = config.get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}
    labels, kind = [named[key] for key in sorted(named, key=int)], config.get("problem_type")
    if kind == "regression":
        return LabelSettings(labels, "identity")
    is_binary = kind == "multi_label_classification" or len(labels) == 1
    return LabelSettings(labels, "sigmoid" if is_binary else "softmax")
