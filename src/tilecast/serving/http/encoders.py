"""/v1/embeddings, and Text Embeddings Inference's /embed, /rerank and /predict."""

from base64 import b64encode
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from tilecast.ir.dtypes import Array
from tilecast.serving.engine import CLASSIFIERS
from tilecast.serving.http.bodies import Body, Many
from tilecast.serving.http.failures import Refusal
from tilecast.serving.http.models import Models

_Dimensions = Annotated[int, Field(ge=1)] | None
_OneOrTwo = Annotated[list[str], Field(min_length=1, max_length=2)]


class _EmbeddingsBody(Body):
    input: str | Many[str]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: _Dimensions = None
    user: str = ""  # has no effect

    @field_validator("input", mode="before")
    @classmethod
    def _is_no_ids(cls, given: Any) -> Any:
        """Clients that send ids take them from OpenAI's tokenizer, and not from the model's."""
        if isinstance(given, list) and given and isinstance(given[0], int | list):
            raise ValueError("ids of tokens are not supported; send the text")
        return given


class _TeiBody(Body):
    truncate: bool | None = None
    truncation_direction: Literal["Right", "right"] = "Right"


class _EmbedBody(_TeiBody):
    inputs: str | Many[str]
    normalize: bool = True
    prompt_name: str | None = None
    dimensions: _Dimensions = None


class _RerankBody(_TeiBody):
    query: str
    texts: Many[str]
    raw_scores: bool = False
    return_text: bool = False


class _PredictBody(_TeiBody):
    inputs: str | _OneOrTwo | Many[_OneOrTwo]
    raw_scores: bool = False


async def embeddings(models: Models, data: bytes) -> dict[str, Any]:
    body = _EmbeddingsBody.parsed(data)
    model = models.chosen(body.model, "embedding")
    request = model.engine.embed([body.input] if isinstance(body.input, str) else body.input)
    vectors = _finite(await request)
    if body.dimensions:
        vectors = _normalised(_cut(vectors, body.dimensions))
    is_base64 = body.encoding_format == "base64"
    rows = (b64encode(row).decode() if is_base64 else row.tolist() for row in vectors.astype("<f4"))
    return {
        "object": "list",
        "model": model.name,
        "data": [
            {"object": "embedding", "index": at, "embedding": row} for at, row in enumerate(rows)
        ],
        "usage": {"prompt_tokens": request.tokens, "total_tokens": request.tokens},
    }


async def embed(models: Models, data: bytes) -> list[list[float]]:
    body = _EmbedBody.parsed(data)
    engine = models.chosen(body.model, "embedding").engine
    texts = [body.inputs] if isinstance(body.inputs, str) else body.inputs
    vectors = await engine.embed(texts, prompt_name=body.prompt_name, truncate=body.truncate)
    vectors = _cut(_finite(vectors), body.dimensions)
    return (_normalised(vectors) if body.normalize else vectors).tolist()


async def rerank(models: Models, data: bytes) -> list[dict[str, Any]]:
    body = _RerankBody.parsed(data)
    engine, cut = models.chosen(body.model, "reranking").engine, body.truncate is not False
    scores = await engine.rerank(body.query, body.texts, truncate=cut, raw_scores=body.raw_scores)
    return [
        {"index": at, "score": float(scores[at])}
        | ({"text": body.texts[at]} if body.return_text else {})
        for at in np.argsort(-_finite(scores), kind="stable").tolist()
    ]


async def predict(models: Models, data: bytes) -> list[Any]:
    """A list of two strings is one pair. A batch is a list of lists."""
    body = _PredictBody.parsed(data)
    engine = models.chosen(body.model, *CLASSIFIERS).engine
    given: list[Any] = [body.inputs] if isinstance(body.inputs, str) else body.inputs
    is_batch = isinstance(given[0], list)
    texts = [parts if len(parts) == 2 else parts[0] for parts in (given if is_batch else [given])]
    labels = await engine.classify(texts, truncate=bool(body.truncate), raw_scores=body.raw_scores)
    _finite(np.array([label["score"] for own in labels for label in own]))
    return labels if is_batch else labels[0]


def _cut(vectors: Array, dimensions: int | None) -> Array:
    if dimensions and dimensions > vectors.shape[1]:
        raise Refusal(400, f"the model has {vectors.shape[1]} dimensions", param="dimensions")
    return vectors[:, :dimensions]


def _normalised(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _finite(numbers: Array) -> Array:
    if not np.isfinite(numbers).all():
        raise Refusal(500, "the model gives numbers that are not finite; check its weights")
    return numbers
