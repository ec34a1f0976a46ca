"""Labels for texts and for tokens, and scores for pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from tilecast.errors import OptionError
from tilecast.ir.dtypes import F32, Array
from tilecast.pipelines.activations import ACTIVATIONS, softmax
from tilecast.pipelines.pipeline import one_or_many
from tilecast.pipelines.text import Outputs, TextPipeline
from tilecast.pipelines.tokenizer import Encoding
from tilecast.runtime.module import Module

Label: TypeAlias = dict[str, Any]

_OUTSIDE = "O"  # the label of a token in no entity


@dataclass(frozen=True)
class LabelSettings:
    labels: Sequence[str]
    activation: str = "softmax"
    pair_activation: str = "sigmoid"  # of a reranker's score

    def likeliest(self, logits: Array, count: int | None) -> list[Label]:
        """None counts them all."""
        if count is not None and (not isinstance(count, Integral) or count < 1):
            raise OptionError(f"top_k is {count!r}", fix="give a whole number above 0")
        scores = ACTIVATIONS[self.activation](logits)
        order = np.argsort(-scores, kind="stable")[:count]
        return [{"label": self.labels[at], "score": float(scores[at])} for at in order]


class _Labelling(TextPipeline):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.settings = LabelSettings(**module.pipeline["settings"])


class TextClassification(_Labelling):
    task = "text-classification"

    def __call__(self, texts: Any, *, top_k: int | None = None, truncate: bool = False) -> Any:
        """The likeliest label of a text or of a tuple of two, or with `top_k` a list of so many."""

        def labels(listed: list[Any]) -> list[Any]:
            rows = self.logits([self.tokenize(text, truncate) for text in listed])
            found = [self.settings.likeliest(row, 1 if top_k is None else top_k) for row in rows]
            return [it[0] for it in found] if top_k is None else found

        return one_or_many(texts, isinstance(texts, str) or _is_pair(texts), labels)

    def logits(self, encodings: Sequence[Encoding]) -> list[Array]:
        """Of texts that `tokenize` has read."""
        return self._answers(encodings, lambda _, outputs: outputs["logits"])


class Reranking(TextClassification):
    """A cross-encoder: a classifier with one label, which scores a query and a document."""

    task = "reranking"

    def __call__(
        self, texts: Any, *, top_k: int | None = None, truncate: bool | None = None
    ) -> Any:
        """The score of a pair, or of each in a list. A text alone is classified."""
        if isinstance(texts, str) or (isinstance(texts, list) and all(map(_is_text, texts))):
            return super().__call__(texts, top_k=top_k, truncate=bool(truncate))

        def scores(pairs: list[Any]) -> Array:
            return self.scores([self.tokenize(pair, truncate is not False) for pair in pairs])

        return one_or_many(texts, _is_pair(texts), scores)

    def scores(self, encodings: Sequence[Encoding]) -> Array:
        logits = np.array([row[0] for row in self.logits(encodings)], F32)
        return ACTIVATIONS[self.settings.pair_activation](logits)

    def rank(self, query: str, documents: Sequence[str]) -> list[dict[str, Any]]:
        """The `index` and the `score` of each document, best first."""
        listed = [documents] if isinstance(documents, str) else documents
        scores = self.scores([self.tokenize((query, text), True) for text in listed])
        order = np.argsort(-scores, kind="stable")
        return [{"index": int(at), "score": float(scores[at])} for at in order]


class TokenClassification(_Labelling):
    task = "token-classification"

    def __call__(self, texts: str | Sequence[str], *, truncate: bool = False) -> Any:
        """For a text, each token that is in an entity."""

        def entities(listed: list[str]) -> list[list[Label]]:
            encodings = [self.tokenize(text, truncate) for text in listed]
            return [*map(_spelled_out, listed, self._answers(encodings, self._entities))]

        return one_or_many(texts, isinstance(texts, str), entities)

    def _entities(self, encoding: Encoding, outputs: Outputs) -> list[Label]:
        found, unknown = [], self.tokenizer.settings.special_tokens.get("unk_token")
        tokens = zip(encoding.ids, encoding.offsets, encoding.special_tokens_mask, strict=True)
        for index, (id_, (start, end), is_special) in enumerate(tokens):
            scores = softmax(outputs["logits"][index])
            if not is_special and (label := self.settings.labels[int(scores.argmax())]) != _OUTSIDE:
                token = self.tokenizer.token_of(id_)
                place = {"word": None if token == unknown else token, "start": start, "end": end}
                found.append(
                    {"entity": label, "score": float(scores.max()), "index": index, **place}
                )
        return found


def _spelled_out(text: str, entities: list[Label]) -> list[Label]:
    """A word that the vocabulary lacks is taken from the text."""
    return [it | {"word": it["word"] or text[it["start"] : it["end"]]} for it in entities]


def _is_pair(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and all(map(_is_text, given))


def _is_text(given: object) -> bool:
    return isinstance(given, str)
