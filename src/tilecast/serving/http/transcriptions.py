"""/v1/audio/transcriptions."""

import zlib
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.responses import PlainTextResponse, Response

from tilecast.errors import first_line
from tilecast.pipelines.transcription import Segment
from tilecast.serving.http.bodies import Body
from tilecast.serving.http.failures import Refusal
from tilecast.serving.http.models import Models
from tilecast.serving.http.subtitles import SUBTITLES

_SETTINGS = {"language", "prompt", "temperature"}


class _TranscriptionBody(Body):
    model_config = ConfigDict(strict=False)  # a form has only strings

    language: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    prompt: Annotated[str, Field(max_length=100_000)] = ""
    granularity: Literal["segment"] = Field("segment", alias="timestamp_granularities[]")
    stream: Literal["false"] = "false"


async def transcribe(models: Models, data: bytes, headers: Headers) -> dict[str, Any] | Response:
    fields = await _fields(data, headers)
    if not isinstance(sound := fields.pop("file", None), bytes):  # a string would name a path
        raise Refusal(400, "the form has no file", param="file")
    body = _TranscriptionBody.model_validate(fields)
    engine = models.chosen(body.model, "transcription").engine
    form, settings = body.response_format, body.model_dump(include=_SETTINGS)
    made = await engine.transcribe(sound, timestamps=form not in ("json", "text"), **settings)
    text, segments = made.text.strip(), made.segments or []
    if form == "text":
        return PlainTextResponse(text + "\n")
    if form in SUBTITLES:
        return PlainTextResponse(SUBTITLES[form](segments))
    answer = {"text": text, "usage": {"type": "duration", "seconds": made.seconds}}
    if form == "json":
        return answer
    described = [_described(*numbered, body.temperature) for numbered in enumerate(segments)]
    return answer | {"language": made.language, "duration": made.seconds, "segments": described}


def _described(number: int, segment: Segment, temperature: float) -> dict[str, Any]:
    data = segment.text.encode()
    return {
        "id": number,
        "seek": segment.window_frame,
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": segment.tokens,
        "temperature": temperature,
        "avg_logprob": segment.mean_logprob,
        "compression_ratio": len(data) / len(zlib.compress(data)),
        "no_speech_prob": segment.chance_of_no_speech,
    }


async def _fields(data: bytes, headers: Headers) -> dict[str, str | bytes]:
    async def chunks() -> AsyncGenerator[bytes]:
        yield data

    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(400, "the body must be multipart/form-data")
    try:
        form = await MultiPartParser(headers, chunks(), max_files=1, max_fields=32).parse()
    except (MultiPartException, ValueError) as error:
        raise Refusal(400, f"the form is not valid: {first_line(error)}") from None
    try:
        fields: dict[str, str | bytes] = {}
        for name, value in form.multi_items():
            given = await value.read() if isinstance(value, UploadFile) else value
            if fields.setdefault(name, given) != given:
                raise Refusal(400, f"the form has several values for {name!r:.100}")
        return fields
    finally:
        await form.close()
